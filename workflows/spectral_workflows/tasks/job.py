"""What is to be done for one cell."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from spectral_workflows.grid.cell import Cell, LawKey, Slot
from spectral_workflows.measures.base import Measure, Needs, Place

if TYPE_CHECKING:
    from spectral_workflows.tasks.compared import Compared


class Unmeasured(NamedTuple):
    """A stored row that lacks some measures."""

    number: int
    place: Place
    simulated: bool
    measures: tuple[Measure, ...]
    #: What those take from the store. The driver reads it as it sends the job.
    columns: Mapping[str, Any] = {}
    eigenvalues: NDArray[Any] | None = None

    @property
    def needs(self) -> Needs:
        return needs_of(self.measures, self.simulated)


class Job(NamedTuple):
    #: None if the measures need only what the store has.
    cell: Cell | None
    key: str
    result_hash: str
    #: The rows to compute, and the measures to take on them besides the standard ones.
    slots: tuple[Slot, ...] = ()
    measures: tuple[Measure, ...] = ()
    #: The numbers of those of them that are stored with the theory alone.
    bases: Mapping[Slot, int] = {}
    unmeasured: tuple[Unmeasured, ...] = ()
    #: In the place of a cell, where the row is that of a user's own kernel.
    compared: "Compared | None" = None

    @property
    def needs(self) -> Needs:
        needs = Needs.NOTHING
        if self.cell and self.slots:
            needs = _OF_NEW_ROWS[self.cell.simulate] | needs_of(self.measures, self.cell.simulate)
        for row in self.unmeasured:
            needs |= row.needs
        return needs

    @property
    def kernels(self) -> tuple[str, ...]:
        """Those to simulate."""
        drawn = [row.place.kernel for row in self.unmeasured if Needs.NETWORK in row.needs]
        return tuple(dict.fromkeys([*(kernel for kernel, _ in self.slots), *drawn]))

    @property
    def backend(self) -> str:
        """The one that it needs, which is NumPy's if it draws no network."""
        backend = self.cell.backend if self.cell else "numpy"
        return backend if backend == "numpy" or Needs.NETWORK in self.needs else "numpy"

    def law_keys(self) -> list[LawKey]:
        wanted = [(row.place.kernel, row.place.layer) for row in self.unmeasured if Needs.LAW in row.needs]
        return self.cell.law_keys([*self.slots, *wanted]) if self.cell else []

    def trimmed(self) -> "Job":
        """Without its cell if that isn't needed, so that no data goes to the workers for it."""
        return self if self.slots or self.needs.beyond_the_store else self._replace(cell=None)

    def with_failed(self, name: str | None, cause: str) -> "Job | None":
        """To run again without that measure, or with None without any. None if it has no such measure left."""

        def chosen(measure: Measure) -> bool:
            return name in (None, measure.name) and not measure.failure

        def marked(measures: tuple[Measure, ...]) -> tuple[Measure, ...]:
            return tuple(replace(each, failure=cause) if chosen(each) else each for each in measures)

        if not any(map(chosen, [*self.measures, *(each for row in self.unmeasured for each in row.measures)])):
            return None
        rows = tuple(row._replace(measures=marked(row.measures)) for row in self.unmeasured)
        return self._replace(measures=marked(self.measures), unmeasured=rows)

    def __str__(self) -> str:
        return str(self.cell) if self.cell else f"of row {self.unmeasured[0].number}"


_OF_NEW_ROWS = {False: Needs.LAW, True: Needs.LAW | Needs.NETWORK}


def needs_of(measures: tuple[Measure, ...], simulated: bool) -> Needs:
    """A row of the theory alone has no network, and calls no measure that requires one."""
    needs = Needs.NOTHING
    for measure in measures:
        if simulated:
            needs |= measure.needs
        elif not measure.requires_simulation:
            needs |= measure.needs & ~(Needs.NETWORK | Needs.EIGENVALUES)
    return needs
