"""Checks of the values that only ``cluster`` settings take: names for job headers, paths, sizes and times."""

import os
import re
import shlex
from pathlib import Path
from typing import Any

from spectral_workflows.checks import Check, require
from spectral_workflows.errors import UsageError

_CLOCK = re.compile(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)")
_WITH_UNIT = re.compile(r"(\d+(?:\.\d+)?) ?([smhd])")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_SMALLEST_MEMORY = 10**8


def text(allowed: str = "one line of text", pattern: str = r".*\S.*") -> Check:
    def check(setting: str, value: Any) -> str:
        if isinstance(value, list) and all(isinstance(part, str) for part in value):
            value = ",".join(value)  # The command line reads queue=short,long as a list.
        # A stored config may have an account or queue of digits as a number.
        require(type(value) in (str, int) and re.fullmatch(pattern, str(value)), setting, allowed, value)
        return str(value)

    return check


#: Text that goes unquoted into a job's header.
word = text("a name of letters, digits and . , : @ / + - _", r"[\w.,:@/+-]+")
scheduler_address = text(
    "a scheduler's address, such as tcp://10.0.0.5:8786 or tls://10.0.0.5:8786",
    r"((tcp|tls|wss?)://)?([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}",
)


def lines(setting: str, value: Any) -> tuple[str, ...]:
    found = [value] if isinstance(value, str) else value
    are_lines = isinstance(found, list | tuple) and all(isinstance(line, str) for line in found)
    require(are_lines, setting, "a list of lines of text, with quotes round any that has a comma, # or ': '", value)
    return tuple(map(_with_plain_spaces, found))


def python_command(setting: str, value: Any) -> str:
    """Shell code that starts Python: a command as it is, or a path in the quotes that it needs."""
    command = _with_plain_spaces(text()(setting, value)).strip()
    if _is_one_path(command):
        home = "".join(re.findall(r"^~[\w.-]*/", command))  # The shell expands it only outside quotes.
        has_variable = "$" in command and not os.path.exists(os.path.expanduser(command))
        return home + (f'"{command[len(home) :]}"' if has_variable else shlex.quote(command[len(home) :]))
    try:
        shlex.split(command)
    except ValueError:
        raise UsageError(f"{setting}: a quote is left open in {command}") from None
    return command


def _with_plain_spaces(line: str) -> str:
    """A line copied from a site's web page may have no-break spaces, which a shell takes for letters."""
    return line.replace("\xa0", " ")


def _is_one_path(command: str) -> bool:
    """A path with spaces that only the nodes have, such as /opt/my env/bin/python, is known by its form."""
    first, *others = command.split()
    if os.path.exists(os.path.expanduser(command)):
        return True
    if '"' in command or command.startswith("'"):
        return False
    return not others or (
        first.startswith(("/", "~", "./", "$"))
        and not os.path.isfile(os.path.expanduser(first))
        and not any(re.match(r"[/~$']|-[-\w]", word) for word in others)
        and "/" in others[-1]
    )


def existing_file(setting: str, value: Any) -> Path:
    path = Path(text("a file")(setting, value)).expanduser().absolute()
    require(path.is_file(), setting, "a file that exists", value)
    return path


def job_folder(setting: str, value: Any) -> Path:
    path = Path(text("a folder that the compute nodes can see")(setting, value)).expanduser().absolute()
    require(set(str(path)).isdisjoint('"%$\\'), setting, "free of \" % $ \\, which job headers can't hold", str(path))
    return path


def size(setting: str, value: Any) -> int:
    """Bytes, from text such as 16GB. A bare number is refused: batch systems differ on its unit."""
    from dask.utils import parse_bytes

    has_unit = re.fullmatch(r"\d+(\.\d+)? ?[kmgt]i?b?", str(value), re.IGNORECASE)
    count = parse_bytes(value) if has_unit else 0
    require(count >= _SMALLEST_MEMORY, setting, "a size with its unit, such as 16GB, of at least 100MB", value)
    return count


def duration(setting: str, value: Any) -> int:
    """Seconds. 30 and 30:00 are refused: they are minutes to one batch system, seconds or hours to another."""
    seconds = 0
    if type(value) is int and value >= 3600:  # An earlier version stored an unquoted 12:00:00 as 43200.
        seconds = value
    elif clock := _CLOCK.fullmatch(str(value)):
        seconds = sum(int(part or 0) * _UNIT_SECONDS[unit] for part, unit in zip(clock.groups(), "dhms", strict=True))
    elif with_unit := _WITH_UNIT.fullmatch(str(value)):
        seconds = round(float(with_unit[1]) * _UNIT_SECONDS[with_unit[2]])
    elif two_parts := re.fullmatch(r"(\d+):([0-5]\d)", str(value)):
        large, small = map(int, two_parts.groups())
        either = f"{60 * large + small}m or {60 * large + small}s" if small else f"{large}h or {large}m"
        raise UsageError(f"{setting} must be a time with a clear unit, and {value!r} is ambiguous: write {either}")
    require(seconds >= 1, setting, "a time such as 45s, 90m, 12h, 2d or 12:00:00", value)
    return seconds
