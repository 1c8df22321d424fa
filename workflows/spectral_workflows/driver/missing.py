"""Which rows a store lacks, and which of those that it has they would supersede."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from spectral_workflows.errors import UsageError
from spectral_workflows.grid.cell import Cell, Slot, describe, result_hash
from spectral_workflows.grid.request import Request
from spectral_workflows.store import finished_cells
from spectral_workflows.store.progress import Finished
from spectral_workflows.store.snapshot import Snapshot
from spectral_workflows.tasks.rows import Job

_PLAIN = Request()


@dataclass(frozen=True)
class Stored:
    finished: Finished = field(default_factory=dict)
    #: By a cell's hash with no spikes, ridges or extras: the hashes under which it was stored with some.
    richer: Mapping[str, list[str]] = field(default_factory=dict)

    def rows(self, hashes: Iterable[str]) -> list[tuple[Slot, bool]]:
        """The slot of each row under these hashes, and whether it was simulated."""
        return [((kernel, layer), run) for each in hashes for kernel, layer, run in self.finished.get(each, ())]


def read_stored(location: str) -> Stored:
    """Neither creates nor locks the store."""
    if not (finished := finished_cells(location)):
        return Stored()
    richer = defaultdict(list)
    for key, basis, cell in Snapshot.open(location).frame(["key", "basis", "cell"]).drop_duplicates("cell").to_numpy():
        if cell != (plain := result_hash(key, basis, _PLAIN)):
            richer[plain].append(cell)
    return Stored(finished, dict(richer))


def missing_jobs(cells: Mapping[str, Cell], request: Request, stored: Stored) -> list[Job]:
    """A simulated row also serves the theory alone, and a row with spikes, ridges or extras a request for none."""
    jobs = []
    shared_slots: dict[tuple[Slot, ...], tuple[Slot, ...]] = {}
    for key, cell in cells.items():
        wanted = cell.result_hash(key, request)
        rows = stored.rows([wanted, *stored.richer.get(wanted, ())])
        have = {slot for slot, simulated in rows if simulated or not cell.simulate}
        if slots := tuple(slot for slot in cell.slots(request) if slot not in have):
            jobs.append(Job(cell, key, wanted, shared_slots.setdefault(slots, slots)))
    return jobs


def check_replacements(jobs: Iterable[Job], stored: Stored) -> str:
    """Refuse to hide a simulation behind the theory. Returns a warning if other results will be superseded."""
    replaced = 0
    for job in jobs if stored.finished else ():
        plain = job.cell.result_hash(job.key, _PLAIN)
        richer = [each for each in stored.richer.get(plain, ()) if each != job.result_hash]
        if not job.cell.simulate and any(run and slot in job.slots for slot, run in stored.rows([plain, *richer])):
            raise UsageError(
                f"the cell {describe(job.cell)} is stored simulated, and the theory alone with other spikes or ridges "
                "would supersede it: set simulate=true, or use another store"
            )
        replaced += sum(slot in job.slots for slot, _ in stored.rows(richer))
    return (
        f"warning: this run supersedes {replaced:,} rows that hold other spikes, ridges or extras" if replaced else ""
    )
