"""Expand a grid into its distinct cells."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, product
from typing import Any

from spectral_workflows.errors import UsageError
from spectral_workflows.grid.axes import MAX_CELLS, Grid, Rule
from spectral_workflows.grid.cell import Cell, compact

# The axes that take a per-layer list, and how many more entries it has than the network has hidden layers.
_PER_LAYER = {"activation": 0, "gamma": 0, "width": 0, "learning_rates": 1}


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


def _points(grid: Grid) -> Iterator[dict[str, Any]]:
    tied = {name: group for group in grid.zipped for name in group}
    groups = list(dict.fromkeys(tied.get(name, (name,)) for name in grid.axes))
    factors = [list(zip(*(grid.axes[name] for name in group), strict=True)) for group in groups]
    count = math.prod(map(len, factors))
    if count > MAX_CELLS:
        raise UsageError(f"the grid has {count:,} combinations, and the limit is {MAX_CELLS:,}: split the sweep")
    names = list(chain.from_iterable(groups))
    for choice in product(*factors):
        point = dict(zip(names, chain.from_iterable(choice), strict=True))
        if depths := _listed_depths(point):
            point["depth"] = max(depths.values())
        yield point


def _listed_depths(point: Mapping[str, Any]) -> dict[str, int]:
    return {name: len(point[name]) - extra for name, extra in _PER_LAYER.items() if type(point.get(name)) is tuple}


def _matches(rules: Iterable[Rule], point: Mapping[str, Any]) -> bool:
    """Whether any rule does. Combinations that describe one cell match alike."""
    return any(
        all(any(_is_value(name, value, point) for value in values) for name, values in rule.items()) for rule in rules
    )


def _is_value(name: str, value: Any, point: Mapping[str, Any]) -> bool:
    if name == "gamma0" and not point["input"].synthetic:
        return False
    if name in ("weight_scale", "bias_scale") and point["normalize"]:
        return False
    if name not in _PER_LAYER:
        return bool(point[name] == value)
    if type(value) is tuple and len(value) - _PER_LAYER[name] != point["depth"]:
        return False
    return _layers(point[name]) == _layers(value)


def _layers(value: Any) -> tuple[Any, ...]:
    return compact(value) if type(value) is tuple else () if value is None else (value,)


def _cell(point: Mapping[str, Any], *, simulate: bool) -> Cell:
    depths = _listed_depths(point)
    if len(set(depths.values())) > 1:
        lists = " and ".join(f"grid.{name} for depth {depth}" for name, depth in depths.items())
        raise UsageError(f"per-layer lists must agree, but there is a {lists}: pair lists with grid.zip")
    rates = _layers(point["learning_rates"])
    if not any(rates):
        raise UsageError("grid.learning_rates must be above 0 for at least one layer")
    # An axis that doesn't apply to a cell takes its default there, and so adds no cells.
    centred = point["normalize"]
    return Cell(
        input=point["input"],
        gamma0=point["gamma0"] if point["input"].synthetic else None,
        remove_pcs=point["remove_pcs"],
        activations=_layers(point["activation"]),
        normalize=centred,
        weight_scale=1.0 if centred else point["weight_scale"],
        bias_scale=0.0 if centred else point["bias_scale"],
        gammas=_layers(point.get("gamma")),
        widths=_layers(point.get("width")),
        depth=point["depth"],
        learning_rates=rates,
        n=point["n"],
        seed=point["seed"],
        outputs=point["outputs"],
        dtype=point["dtype"],
        train=point["train"],
        simulate=simulate,
    )
