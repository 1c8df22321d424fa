"""Settings that are text keep their spelling.

YAML and Hydra's grammar both guess a value's type from its looks, so the account 0123 or 2024_017 would become
another number, and OmegaConf takes a shell's ``${HOME}`` for one of its own interpolations. Which settings are text
goes by their last key, since a file doesn't know where in the config it will land.
"""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

from omegaconf import OmegaConf

_NEVER = "(?!)"
_PLAIN_INTEGER = r"[+-]?(0|[1-9]\d*)"
#: Settings of one value, which a comma or a bracket doesn't cut.
SINGLE = ("store", "figures", "path", "folder", "url", "directory", "ca_file", "cert", "key", "python")
_TIMES = ("walltime", "lifetime", "max_suspension", "timeout", "time_limit")
_NAMES = ("queue", "account", "interface", "worker_interface", "input", "name", "array", "labels", "column")
_OPTIONS = (
    *("job_name", "local_directory", "resource_spec", "job_directives_skip"),
    *("submit_command_extra", "cancel_command_extra"),
)
# For each setting that may be text, the spellings that are not.
_NOT_TEXT = {
    **dict.fromkeys((*_TIMES, *_NAMES, *_OPTIONS, "directives"), _NEVER),
    **dict.fromkeys(SINGLE, "(?i)true|false"),
    **dict.fromkeys(("label_column", "index_column", "prologue"), _PLAIN_INTEGER),
    **dict.fromkeys(("feature_columns", "skip_columns"), _PLAIN_INTEGER),
    "classes": r"[+-]?\d+",
    "figures": "(?i)true|false|yes|no|on|off",
}
_FOR_THE_SHELL = ("prologue", "python", "local_directory")


def last_key(keys: Sequence[str]) -> str:
    """Empty for an argument of a user's function, which may have any name."""
    is_argument = {"measures", "activation"}.intersection(keys[:-1]) and keys[-1] != "column"
    return "" if is_argument or not keys else keys[-1]


def is_text(keys: Sequence[str], spelling: str) -> bool:
    """Whether the setting at ``keys`` is to have this spelling itself, and not the number or truth that it reads as."""
    return (key := last_key(keys)) in _NOT_TEXT and not re.fullmatch(_NOT_TEXT[key], spelling)


def literal(value: Any) -> Any:
    """The value with its text escaped, so that OmegaConf finds no interpolation in it."""
    return _with_text(value, (), lambda _, text: re.sub(r"(\\*)\$\{", r"\1\1\\${", text))


def sparing_shell_variables(value: Any, keys: Sequence[str], settings: Collection[str]) -> Any:
    """In shell code, escape each ``${…}`` that names neither one of ``settings`` nor a resolver such as oc.env."""

    def escape(match: re.Match[str]) -> str:
        backslashes, name = match.groups()
        is_interpolation = "." in name or name in settings or OmegaConf.has_resolver(name)
        return match[0] if is_interpolation or len(backslashes) % 2 else f"{backslashes}\\{match[0]}"

    def spare(keys: Sequence[str], text: str) -> str:
        return re.sub(r"(\\*)\$\{(?=\s*([\w.]*))", escape, text) if last_key(keys) in _FOR_THE_SHELL else text

    return _with_text(value, keys, spare)


def _with_text(value: Any, keys: Sequence[str], change: Callable[[Sequence[str], str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_text(item, (*keys, key), change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_text(item, keys, change) for item in value]
    return change(keys, value) if isinstance(value, str) else value
