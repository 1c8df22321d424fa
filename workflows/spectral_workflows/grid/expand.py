"""A grid, and its distinct cells. They are made as they are asked for, since there may be ten million."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from spectral_core.model.settings import PRESETS
from spectral_workflows.errors import UsageError
from spectral_workflows.grid.axes import AXES
from spectral_workflows.grid.cell import Cell
from spectral_workflows.grid.factor import PER_LAYER, Factor, as_layers, independent_groups

#: Matches the combinations that have, on every axis it names, one of the values it lists.
Rule = Mapping[str, Sequence[Any]]

NO_CELLS = "grid.exclude drops every cell: leave at least one"
# Whatever goes through a grid holds this much of it at a time.
_CELLS_IN_A_WINDOW = 2**14
_LAYERS_IN_A_WINDOW = 2**17

_CONDITIONAL = {name: axis.applies for name, axis in AXES.items() if axis.applies}
# An axis that doesn't apply to a cell takes its default there, and so adds no cells.
_DEFAULTS = {
    name: as_layers(name, AXES[name].fixed_default) if name in PER_LAYER else AXES[name].fixed_default
    for name in _CONDITIONAL
}


@dataclass(frozen=True)
class Grid:
    """The values of each axis that is set, by name. A tuple among them has one entry for each layer."""

    axes: Mapping[str, Sequence[Any]]
    #: Groups of axes that advance together.
    zipped: tuple[tuple[str, ...], ...] = ()
    excluded: tuple[Rule, ...] = ()
    #: Cells that match none of these have the theory alone.
    simulated: tuple[Rule, ...] = ({},)


def expand_grid(grid: Grid) -> dict[str, Cell]:
    """All the cells at once, by key."""
    if not (cells := {cell.key(): cell for cell in Combinations(grid).cells()}):
        raise UsageError(NO_CELLS)
    return cells


def in_windows(cells: Iterable[Cell]) -> Iterator[dict[str, Cell]]:
    """Some thousands at a time, by key."""
    window: dict[str, Cell] = {}
    layers = 0
    for cell in cells:
        window[cell.key()] = cell
        layers += cell.depth * (len(cell.train.recorded_epochs) if cell.train else 1)
        if len(window) >= _CELLS_IN_A_WINDOW or layers >= _LAYERS_IN_A_WINDOW:
            yield window
            window, layers = {}, 0
    if window:
        yield window


class Combinations:
    """The product of a grid's factors, numbered from 0 with the last factor the fastest.

    Several combinations may describe one cell. Just one of them gives it, and that is decided without looking at the
    others, so any set of numbers can be expanded by itself.
    """

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        groups = independent_groups(grid.axes, grid.zipped)
        factors = [Factor({name: grid.axes[name] for name in group}) for group in groups]
        self._with_lists = [factor for factor in factors if factor.with_lists]
        #: Those with more than one entry.
        self.factors = [factor for factor in factors if factor.size > 1]
        self.count = math.prod(factor.size for factor in self.factors)
        self._constants: dict[str, Any] = dict.fromkeys(AXES) | {
            name: value for factor in factors if factor.size == 1 for name, value in factor.values(0).items()
        }
        # Entries that differ can give one cell only through an axis that is ignored, or where lists set the depth.
        self._may_repeat = [
            factor
            for factor in factors
            if factor.with_lists
            or (self._with_lists and "depth" in factor.axes)
            or (factor.size > 1 and factor.axes.keys() & {*_CONDITIONAL, "normalize"})
        ]

    def cells(self, ranges: Iterable[range] | None = None) -> Iterator[Cell]:
        """Those of some combinations, or of all."""
        numbers = range(self.count) if ranges is None else chain.from_iterable(ranges)
        return filter(None, map(self.cell, numbers))

    def cell(self, number: int) -> Cell | None:
        """None if the combination is excluded, or another gives its cell."""
        point, entries = self._constants.copy(), {}
        for factor in reversed(self.factors):
            number, entries[factor] = divmod(number, factor.size)
            point |= factor.values(entries[factor])
        depths: dict[str, int] = {}
        for factor in self._with_lists:
            depths |= factor.listed_depths(entries.get(factor, 0))
        if depths:
            point["depth"] = max(depths.values())
        ignored = []
        if point["parametrisation"] in PRESETS:
            point["normalize"], ignored = False, ["normalize"]
        for name, applies in _CONDITIONAL.items():
            if not applies(point):
                point[name] = _DEFAULTS[name]
                ignored.append(name)

        if _matches(self.grid.excluded, point):
            return None
        if len(depths) > 1 and len(set(depths.values())) > 1:
            lists = " and ".join(f"grid.{name} for depth {depth}" for name, depth in depths.items())
            raise UsageError(f"per-layer lists must agree, but there is a {lists}: pair lists with grid.zip")
        if not any(point["learning_rates"]):
            raise UsageError("grid.learning_rates must be above 0 for at least one layer")
        if self._may_repeat and self._repeats(entries, ignored, point["depth"]):
            return None
        return Cell(*point.values(), simulate=_matches(self.grid.simulated, point))  # type: ignore[misc]

    def _repeats(self, entries: Mapping[Factor, int], ignored: Sequence[str], depth: int) -> bool:
        """A cell comes from the first entries that spell it without lists; failing that, with every list that fits."""
        own = {factor: entries.get(factor, 0) for factor in self._may_repeat}

        def first(factor: Factor, listed: int | None, depth: int | None) -> int | None:
            names = frozenset(factor.axes.keys() & ignored)
            return factor.first_like(own[factor], names, listed, depth) if names or self._with_lists else own[factor]

        chosen = [first(factor, None, depth) for factor in own]
        if None in chosen:
            listing = {factor: first(factor, depth, None) for factor in own}
            chosen = [first(factor, None, None) if entry is None else entry for factor, entry in listing.items()]
        return chosen != list(own.values())


def _matches(rules: Iterable[Rule], point: Mapping[str, Any]) -> bool:
    """Whether any rule does. Combinations that describe one cell match alike."""
    return any(all(_is_among(name, values, point) for name, values in rule.items()) for rule in rules)


def _is_among(name: str, values: Sequence[Any], point: Mapping[str, Any]) -> bool:
    if name in _CONDITIONAL and not _CONDITIONAL[name](point):
        return False
    if name not in PER_LAYER:
        return point[name] in values
    fitting = (each for each in values if type(each) is not tuple or len(each) - PER_LAYER[name] == point["depth"])
    return any(point[name] == as_layers(name, value) for value in fitting)
