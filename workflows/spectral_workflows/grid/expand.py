"""A grid, and its distinct cells."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, product
from typing import Any

from spectral_core.model.settings import PRESETS
from spectral_workflows.errors import UsageError
from spectral_workflows.grid.axes import AXES
from spectral_workflows.grid.cell import Cell, compact

#: Matches the combinations that have, on every axis it names, one of the values it lists.
Rule = Mapping[str, tuple[Any, ...]]

_PER_LAYER = {name: axis.per_layer for name, axis in AXES.items() if axis.per_layer is not None}
_CONDITIONAL = {name: axis.applies for name, axis in AXES.items() if axis.applies}


@dataclass(frozen=True)
class Grid:
    """The values of each axis that is set, by name. A tuple among them has one entry for each layer."""

    axes: Mapping[str, tuple[Any, ...]]
    #: Groups of axes that advance together.
    zipped: tuple[tuple[str, ...], ...] = ()
    excluded: tuple[Rule, ...] = ()
    #: Cells that match none of these have the theory alone.
    simulated: tuple[Rule, ...] = ({},)


def expand_grid(grid: Grid) -> dict[str, Cell]:
    """The cells by key, in the grid's order. Combinations that describe the same cell give it once."""
    by_key: dict[str, Cell] = {}
    for point in _points(grid):
        if not _matches(grid.excluded, point):
            cell = _cell(point, simulate=_matches(grid.simulated, point))
            by_key[cell.key()] = cell
    if not by_key:
        raise UsageError("grid.exclude drops every cell: leave at least one")
    return by_key


def independent_groups(names: Iterable[str], zipped: Iterable[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """The grid is the product of these."""
    tied = {name: group for group in zipped for name in group}
    return list(dict.fromkeys(tied.get(name, (name,)) for name in names))


def _points(grid: Grid) -> Iterator[dict[str, Any]]:
    groups = independent_groups(grid.axes, grid.zipped)
    factors = [list(zip(*(grid.axes[name] for name in group), strict=True)) for group in groups]
    names = list(chain.from_iterable(groups))
    for choice in product(*factors):
        point = dict(zip(names, chain.from_iterable(choice), strict=True))
        if depths := _listed_depths(point):
            point["depth"] = max(depths.values())
        if point["parametrisation"] in PRESETS:
            point["normalize"] = False
        yield point


def _listed_depths(point: Mapping[str, Any]) -> dict[str, int]:
    return {name: len(point[name]) - extra for name, extra in _PER_LAYER.items() if type(point.get(name)) is tuple}


def _matches(rules: Iterable[Rule], point: Mapping[str, Any]) -> bool:
    """Whether any rule does. Combinations that describe one cell match alike."""
    return any(
        all(any(_is_value(name, value, point) for value in values) for name, values in rule.items()) for rule in rules
    )


def _is_value(name: str, value: Any, point: Mapping[str, Any]) -> bool:
    if name in _CONDITIONAL and not _CONDITIONAL[name](point):
        return False
    if name not in _PER_LAYER:
        return bool(point[name] == value)
    if type(value) is tuple and len(value) - _PER_LAYER[name] != point["depth"]:
        return False
    return _layers(name, point[name]) == _layers(name, value)


def _layers(name: str, value: Any) -> tuple[Any, ...] | None:
    """As a cell holds it: one entry, if one value says the same as the list."""
    if type(value) is not tuple:
        return None if value is None else (value,)
    if AXES[name].spares_first_layer and len(later := compact(value[1:] or value)) == 1:
        return later
    return compact(value)


def _cell(point: Mapping[str, Any], *, simulate: bool) -> Cell:
    depths = _listed_depths(point)
    if len(set(depths.values())) > 1:
        lists = " and ".join(f"grid.{name} for depth {depth}" for name, depth in depths.items())
        raise UsageError(f"per-layer lists must agree, but there is a {lists}: pair lists with grid.zip")
    # An axis that doesn't apply to a cell takes its default there, and so adds no cells.
    values = {
        **point,
        **{name: AXES[name].fixed_default for name, applies in _CONDITIONAL.items() if not applies(point)},
    }
    for name in _PER_LAYER:
        values[name] = _layers(name, values.get(name))
    if not any(values["learning_rates"]):
        raise UsageError("grid.learning_rates must be above 0 for at least one layer")
    return Cell(**values, simulate=simulate)
