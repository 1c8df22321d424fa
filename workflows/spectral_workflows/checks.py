"""Checks of single values. Each error names the setting and what is allowed."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from spectral_workflows.errors import UsageError

_LARGEST_INTEGER = 2**63 - 1  # What the store's columns hold.


class Spaced(float):
    """A point of a spaced range. An integer axis rounds it, where it would refuse a typed fraction."""


def integer(setting: str, value: Any, least: int, most: int = _LARGEST_INTEGER) -> int:
    value = _unquoted(value)
    if isinstance(value, Spaced) or (isinstance(value, float) and value.is_integer()):
        value = round(value)
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise UsageError(f"{setting} must be an integer of at least {least}, not {value!r}")
    if value > most:
        raise UsageError(f"{setting} must be at most {most:,}, not {value:,}")
    return value


def number(setting: str, value: Any, *, zero_allowed: bool = False) -> float:
    value = _unquoted(value)
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not (is_number and (value > 0 or (value == 0 and zero_allowed))):
        raise UsageError(f"{setting} must be a number {'of at least' if zero_allowed else 'above'} 0, not {value!r}")
    if value and not 1e-100 <= value <= 1e100:
        raise UsageError(f"{setting} must be between 1e-100 and 1e100, not {value!r}")
    return rounded(value)


def rounded(value: float) -> float:
    """To 12 digits, so that 0.1 + 0.2 and 0.3 are one cell. Adding 0.0 clears the sign of -0.0."""
    return float(f"{value:.12g}") + 0.0


def boolean(setting: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{setting} must be true or false, not {value!r}")
    return value


def one_of(setting: str, value: Any, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise UsageError(f"{setting} must be one of {', '.join(allowed)}, not {value!r}{_hint(str(value), allowed)}")
    return value


def known_keys(prefix: str, keys: Iterable[Any], allowed: Collection[str], elsewhere: Collection[str] = ()) -> None:
    """``elsewhere`` holds the full names of other settings that the user may have meant."""
    for key in keys:
        if key not in allowed:
            moved = [name for name in elsewhere if name.rpartition(".")[2] == key]
            hint = f" (did you mean {moved[0]}?)" if moved else _hint(str(key), allowed, prefix)
            raise UsageError(f"unknown setting {prefix}{key}{hint}; allowed here: {', '.join(allowed)}")


def _unquoted(value: Any) -> Any:
    """A number in quotes is text, and so is one from ``${oc.env:NAME}``."""
    if isinstance(value, str):
        for kind in (int, float):
            with suppress(ValueError):
                return kind(value)
    return value


def _hint(word: str, allowed: Collection[str], prefix: str = "") -> str:
    close = get_close_matches(word.lower(), allowed, n=1)
    return f" (did you mean {prefix}{close[0]}?)" if close else ""
