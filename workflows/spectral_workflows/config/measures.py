"""Check the `measures` setting."""

import math
import re
from typing import Any

from spectral_workflows import checks, user_code
from spectral_workflows.config.entries import axis_entries, listed
from spectral_workflows.errors import UsageError
from spectral_workflows.grid.axes import PARAMETER_COLUMNS
from spectral_workflows.measures import EXAMPLES
from spectral_workflows.measures.base import Measure, Place
from spectral_workflows.measures.learning import MAX_POINTS, TEST_ERROR, learning_at
from spectral_workflows.measures.plain import plain_measure
from spectral_workflows.store.columns import COLUMNS

_PARAMETERS = {
    *(name for name, column in COLUMNS.items() if column.parameter),
    *PARAMETER_COLUMNS,
    *Place._fields,
    "d0",
}
_point = checks.real("in a list", lambda _: True)


def read_measures(value: Any) -> tuple[Measure, ...]:
    """They have yet to be named: that depends on the store."""
    found = [each for entry in listed("measures", [] if value is None else value) for each in _measures(entry)]
    if [each.name for each in found].count(TEST_ERROR.name) > 1:
        raise UsageError("measures names test_error twice: give it once, with lists of ridges and times")
    return tuple(found)


def _learning(settings: dict[str, Any]) -> tuple[Measure, ...]:
    checks.known_keys("test_error's ", settings, ("ridge", "time"))
    grid = {}
    for name, value in settings.items():
        setting = f"test_error's {name}"
        points = {
            math.inf
            if name == "time" and each in (math.inf, "inf")
            else checks.number(setting, each, zero_allowed=True)
            for each in axis_entries(setting, value)
        }
        grid[f"{name}s"] = sorted(points)
    if (count := math.prod(map(len, grid.values()))) > MAX_POINTS:
        raise UsageError(f"test_error has {count:,} pairs of a ridge and a time, and the limit is {MAX_POINTS:,}")
    return learning_at(**grid)


def _measures(entry: Any) -> tuple[Measure, ...]:
    settings = dict(entry) if isinstance(entry, dict) else {"function": entry}
    path, column = settings.pop("function" if "function" in settings else "name", None), settings.pop("column", None)
    if path == TEST_ERROR.name:
        return _learning(settings | ({} if column is None else {"column": column}))
    names = ", ".join([TEST_ERROR.name, *EXAMPLES])
    allowed = f"module:function, {{function:module:function,SETTING:VALUE}} or one of {names}"
    is_path = isinstance(path, str) and (path in EXAMPLES or re.fullmatch(r"[\w.]+[:.][\w.]+", path))
    checks.require(is_path, "each of measures", allowed, entry)
    for name, value in settings.items():
        points = listed(f"measures.{name}", value) if isinstance(value, list) or str(value).endswith(")") else [value]
        if isinstance(value, list) or points != [value]:
            checks.require(points, f"measures.{name}", "a list of at least one number", value)
            settings[name] = sorted({checks.rounded(_point(f"each value of measures.{name}", each)) for each in points})
    try:
        function = EXAMPLES.get(path) or user_code.load(path)
        if not callable(function):
            raise TypeError("it is not a function")
        return (plain_measure(path, function, settings, column and str(column), _PARAMETERS),)
    except Exception as error:  # The user's code may raise anything.
        raise UsageError(f"measures: can't use {path}: {user_code.first_line(error)}") from None
