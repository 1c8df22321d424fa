"""The error that the command line shows without a traceback."""


class UsageError(Exception):
    """A setting, file or store can't be used. The message is one line that names the cause."""
