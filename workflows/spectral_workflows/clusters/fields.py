"""Typed reading of the ``cluster`` settings. Each error names the key and what it allows."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from spectral_workflows.errors import UsageError

_CLOCK = re.compile(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)")
_WITH_UNIT = re.compile(r"(\d+(?:\.\d+)?) ?([smhd])")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_SMALLEST_MEMORY = 10**8


class Fields:
    """A mapping whose keys are taken one at a time. A null or missing key reads as None."""

    def __init__(self, values: Mapping[str, Any], prefix: str = "cluster") -> None:
        self._values = values
        self._prefix = prefix
        self._known: list[str] = []

    def _take(self, key: str) -> Any:
        self._known.append(key)
        return self._values.get(key)

    def refuse(self, key: str, allowed: str) -> NoReturn:
        value = self._values.get(key)
        raise UsageError(f"{self._prefix}.{key} must be {allowed}, not {'null' if value is None else repr(value)}")

    def refuse_unknown(self) -> None:
        for key in self._values:
            if key not in self._known:
                raise UsageError(f"{self._prefix}.{key} is not a setting; the settings are {', '.join(self._known)}")

    def count(self, key: str) -> int | None:
        value = self._take(key)
        if value is not None and (type(value) is not int or value < 1):
            self.refuse(key, "a whole number from 1")
        return value

    def flag(self, key: str) -> bool | None:
        value = self._take(key)
        if value is not None and not isinstance(value, bool):
            self.refuse(key, "true, false or null")
        return value

    def text(self, key: str) -> str | None:
        value = self._take(key)
        if value is None:
            return None
        if isinstance(value, list) and all(isinstance(part, str) for part in value):
            value = ",".join(value)  # The command line reads queue=short,long as a list.
        # An account or queue may be all digits, which YAML reads as a number.
        if type(value) not in (str, int) or not str(value).strip() or "\n" in str(value):
            self.refuse(key, "one line of text")
        return str(value)

    def word(self, key: str) -> str | None:
        """Text that goes unquoted into a job's header."""
        value = self.text(key)
        if value is not None and not re.fullmatch(r"[\w.,:@/+-]+", value):
            self.refuse(key, "a name of letters, digits and . , : @ / + - _")
        return value

    def lines(self, key: str) -> tuple[str, ...]:
        value = self._take(key)
        lines = [] if value is None else [value] if isinstance(value, str) else value
        if not isinstance(lines, list | tuple) or not all(isinstance(line, str) for line in lines):
            self.refuse(key, "a list of lines of text")
        return tuple(lines)

    def mapping(self, key: str) -> dict[str, Any]:
        value = self._take(key)
        if value is not None and not isinstance(value, Mapping):
            self.refuse(key, "a mapping")
        return dict(value or {})

    def path(self, key: str) -> Path | None:
        value = self.text(key)
        return None if value is None else Path(value).expanduser().absolute()

    def file(self, key: str) -> Path | None:
        path = self.path(key)
        if path is not None and not path.is_file():
            self.refuse(key, "a file that exists")
        return path

    def size(self, key: str) -> int | None:
        """Bytes, from text such as 16GB. A bare number is refused: batch systems differ on its unit."""
        value = self._take(key)
        if value is None:
            return None
        from dask.utils import parse_bytes

        has_unit = re.fullmatch(r"\d+(\.\d+)? ?[kmgt]i?b?", str(value), re.IGNORECASE)
        if not has_unit or parse_bytes(value) < _SMALLEST_MEMORY:
            self.refuse(key, "a size with its unit, such as 16GB, of at least 100MB")
        return parse_bytes(value)

    def seconds(self, key: str) -> int | None:
        """A duration. 30 and 30:00 are refused: they are minutes to one batch system, seconds or hours to another."""
        value = self._take(key)
        if value is None:
            return None
        seconds = 0
        if type(value) is int and value >= 3600:  # YAML reads an unquoted 12:00:00 as 43200.
            seconds = value
        elif clock := _CLOCK.fullmatch(str(value)):
            seconds = sum(
                int(part or 0) * _UNIT_SECONDS[unit] for part, unit in zip(clock.groups(), "dhms", strict=True)
            )
        elif with_unit := _WITH_UNIT.fullmatch(str(value)):
            seconds = round(float(with_unit[1]) * _UNIT_SECONDS[with_unit[2]])
        if seconds < 1:
            self.refuse(key, "a time such as 45s, 90m, 12h, 2d or 12:00:00")
        return seconds
