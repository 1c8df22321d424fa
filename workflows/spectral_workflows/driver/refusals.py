"""Refuse a sweep that is too large, and cells whose parameters are each valid, but can't go together."""

from collections.abc import Collection, Iterable
from itertools import pairwise

from spectral_workflows.errors import UsageError
from spectral_workflows.grid.cell import Cell, each_layer
from spectral_workflows.grid.limits import MAX_ROWS
from spectral_workflows.inputs import check_draw
from spectral_workflows.measures.base import Measure, Needs
from spectral_workflows.measures.learning import BEST_FIT
from spectral_workflows.measures.request import Request
from spectral_workflows.tasks.held_out import NO_LABELS
from spectral_workflows.tasks.job import needs_of


def check_cells(cells: Iterable[Cell], request: Request) -> None:
    rows = 0
    for cell in cells:
        rows += len(request.slots(cell))
        if rows > MAX_ROWS:
            raise UsageError(f"the sweep has over {MAX_ROWS:,} rows, which is the limit: set layers=last, or split it")
        if request.spikes and request.spikes >= cell.n:
            raise UsageError(f"spikes={request.spikes} must be below grid.n={cell.n}")
        if cell.simulate or cell.has_own_input_law or Needs.SAMPLES in needs_of(request.measures_of(cell), False):
            check_draw(cell.input, cell.n, cell.gamma0, cell.remove_pcs)
        check_labels(cell, request.measures)
        if cell.simulate and cell.gamma0 and round(cell.n / cell.gamma0) < 1:
            raise UsageError(
                f"grid.gamma0={cell.gamma0:g} leaves no features at n={cell.n}: it must be below {2 * cell.n}"
            )
        if cell.simulate and min(cell.actual_widths) < 1:
            raise UsageError(
                f"grid.gamma={max(cell.ratios):g} leaves no neurons at n={cell.n}: it must be below {2 * cell.n}"
            )
        if any(cell.skip) or any(cell.layer_norm):
            _check_layers(cell)
        if cell.train and (cell.outputs, cell.learning_rates) != (1, (1.0,)):
            raise UsageError(
                "grid.outputs and grid.learning_rates must be 1 with grid.train: "
                "the labels set the outputs, and grid.train.learning_rate the rate"
            )


def check_labels(cell: Cell, measures: Collection[Measure]) -> None:
    if cell.teacher == "none":
        if BEST_FIT in measures and not (cell.train or cell.input.distinct_labels):
            raise UsageError(f"grid.input={cell.input.name}: {NO_LABELS}")
    elif cell.train and (cell.train.target == "classes" or cell.train.loss == "cross_entropy"):
        raise UsageError(
            "grid.teacher gives real values, so grid.train can't have target=classes or loss=cross_entropy"
        )


def _check_layers(cell: Cell) -> None:
    sizes = each_layer(cell.gamma or cell.width or (), cell.depth)
    for layer, (skip, (below, own)) in enumerate(
        zip(each_layer(cell.skip, cell.depth)[1:], pairwise(sizes), strict=True), 2
    ):
        if skip and below != own:
            raise UsageError(
                f"grid.skip adds layer {layer - 1} to layer {layer}, so they need one width, but grid."
                f"{'gamma' if cell.gamma else 'width'} gives them {below:g} and {own:g}: give that layer a skip of 0"
            )
    if any(
        norm and width < 2
        for norm, width in zip(each_layer(cell.layer_norm, cell.depth), cell.actual_widths, strict=True)
    ):
        raise UsageError(
            f"grid.layer_norm needs 2 neurons or more, and a layer has fewer at n={cell.n}: raise grid.n or the width"
        )
