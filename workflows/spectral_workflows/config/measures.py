"""Check the `measures` setting."""

import re
from typing import Any

from spectral_workflows import checks, user_code
from spectral_workflows.config.entries import listed
from spectral_workflows.errors import UsageError
from spectral_workflows.grid.axes import PARAMETER_COLUMNS
from spectral_workflows.measures import EXAMPLES
from spectral_workflows.measures.base import Measure, Place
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
    return tuple(_measure(entry) for entry in listed("measures", [] if value is None else value))


def _measure(entry: Any) -> Measure:
    settings = dict(entry) if isinstance(entry, dict) else {"function": entry}
    path, column = settings.pop("function" if "function" in settings else "name", None), settings.pop("column", None)
    allowed = f"module:function, {{function:module:function,SETTING:VALUE}} or one of {', '.join(EXAMPLES)}"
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
        return plain_measure(path, function, settings, column and str(column), _PARAMETERS)
    except Exception as error:  # The user's code may raise anything.
        raise UsageError(f"measures: can't use {path}: {user_code.first_line(error)}") from None
