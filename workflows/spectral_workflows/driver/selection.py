"""The cells that a run is responsible for: those of a grid, or of one shard of it."""

from collections.abc import Iterator

from spectral_workflows.driver.division import Share, divide
from spectral_workflows.driver.refusals import check_cells, check_sample
from spectral_workflows.errors import UsageError
from spectral_workflows.grid.cell import Cell
from spectral_workflows.grid.expand import NO_CELLS, Combinations, Grid, in_windows
from spectral_workflows.grid.sample import Sample
from spectral_workflows.measures.request import Request
from spectral_workflows.store.shards import Shard


class Selection:
    """Making one checks the grid's sample. It keeps no cells: each pass over them makes them afresh."""

    def __init__(self, grid: Grid, request: Request, shard: Shard | None = None) -> None:
        self._request, self._combinations = request, Combinations(grid)
        sample = Sample(self._combinations)
        check_sample(sample, request)
        self._share: Share | None = None
        if shard:
            self._share = divide(self._combinations, sample, request, shard.count)[shard.index]

    def windows(self) -> Iterator[dict[str, Cell]]:
        return in_windows(self._combinations.cells(self._share.ranges if self._share else None))

    def checked_windows(self) -> Iterator[dict[str, Cell]]:
        cells = None
        for cells in self.windows():
            check_cells(cells.values(), self._request)
            yield cells
        if cells is None and self._share is None:  # A shard may well have none.
            raise UsageError(NO_CELLS)
