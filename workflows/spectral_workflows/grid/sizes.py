"""Refuse cells whose parameters are each valid, but can't go together."""

from collections.abc import Iterable

from spectral_workflows.errors import UsageError
from spectral_workflows.grid.cell import Cell


def check_cells(cells: Iterable[Cell], simulate: bool) -> None:
    for cell in cells:
        if simulate or cell.gamma0 is None or cell.remove_pcs:
            _check_samples(cell)
        if simulate and min(cell.actual_widths) < 1:
            raise UsageError(
                f"grid.gamma={max(cell.gammas):g} leaves no neurons at n={cell.n}: it must be below {2 * cell.n}"
            )
        if cell.train and (cell.outputs, cell.learning_rates) != (1, (1.0,)):
            raise UsageError(
                "grid.outputs and grid.learning_rates must be 1 with grid.train: "
                "the labels set the outputs, and grid.train.learning_rate the rate"
            )


def _check_samples(cell: Cell) -> None:
    available = cell.input.samples
    if available is not None and cell.n > available:
        raise UsageError(f"grid.n={cell.n} is more than the {available} samples of {cell.input.name}")
    if cell.d0 < 1:
        raise UsageError(f"grid.gamma0={cell.gamma0:g} leaves no features at n={cell.n}: it must be below {2 * cell.n}")
    rank = min(cell.n, cell.d0)
    if cell.remove_pcs >= rank:
        raise UsageError(
            f"grid.remove_pcs={cell.remove_pcs} leaves nothing of {cell.n} samples with {cell.d0} features: "
            f"it must be below {rank}"
        )
