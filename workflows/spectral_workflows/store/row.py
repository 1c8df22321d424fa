"""One row of the store, as a task returns it."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

Scalar = str | int | float


@dataclass(frozen=True)
class Row:
    """The result for one cell, kernel, layer and epoch.

    A column that is left out takes its default, and an array that is left out is empty.
    """

    columns: dict[str, Scalar]
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
