"""The checked axes of a sweep."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

#: The most combinations that a grid may have. The driver holds every cell, at about a kilobyte each.
MAX_CELLS = 1_000_000
#: The most rows that a sweep may ask for. A run reads their columns to find what is missing.
MAX_ROWS = 10_000_000
MAX_DEPTH = 10_000

#: From the slowest to the fastest in a sweep, so that cells which share limit laws are neighbours.
AXES = (
    "input",
    "gamma0",
    "remove_pcs",
    "activation",
    "normalize",
    "weight_scale",
    "bias_scale",
    "gamma",
    "width",
    "depth",
    "learning_rates",
    "n",
    "seed",
    "outputs",
    "dtype",
    "train",
)

#: Matches the combinations that have, on every axis it names, one of the values it lists.
Rule = Mapping[str, tuple[Any, ...]]


@dataclass(frozen=True)
class Grid:
    """The values of each axis, by name. A tuple among them has one entry for each layer."""

    axes: Mapping[str, tuple[Any, ...]]
    #: Groups of axes that advance together.
    zipped: tuple[tuple[str, ...], ...] = ()
    excluded: tuple[Rule, ...] = ()
    #: Cells that match none of these have the theory alone.
    simulated: tuple[Rule, ...] = ({},)
