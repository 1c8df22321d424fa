"""What a store lacks: rows, and measures on the rows that it has."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_workflows.grid.cell import Cell, Slot
from spectral_workflows.measures.base import Measure, Needs, Place
from spectral_workflows.measures.plain import PlainFunction, with_names
from spectral_workflows.measures.request import Request
from spectral_workflows.store.additions import taken_names
from spectral_workflows.store.layout import count_name
from spectral_workflows.store.row import decode_records
from spectral_workflows.store.snapshot import Snapshot
from spectral_workflows.tasks.job import Job, Unmeasured


class StoredRow(NamedTuple):
    number: int
    kernel: str
    layer: int
    epoch: int
    basis: str
    cell: str
    simulated: bool
    status: str
    measured: str
    version: int


@dataclass
class Work:
    jobs: list[Job] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    #: Bases that a store of format 1 has, each with the name that it goes by now.
    renamed_bases: dict[str, str] = field(default_factory=dict)


class StoredCells:
    """Some rows of a store, by key."""

    def __init__(self, snapshot: Snapshot | None, numbers: NDArray[np.intp] | None = None) -> None:
        self.positions: dict[str, NDArray[np.intp]] = {}
        if snapshot is not None:
            rows = snapshot.frame(["key", *StoredRow._fields[1:-1]], snapshot.current if numbers is None else numbers)
            rows["version"] = snapshot.row_versions()[rows.index]
            self.positions = rows.groupby("key", sort=False).indices
            self._columns = [rows.index.tolist(), *(rows[name].tolist() for name in StoredRow._fields[1:])]

    def rows_of(self, key: str) -> list[StoredRow]:
        positions = self.positions[key].tolist() if key in self.positions else ()
        return [StoredRow(*[column[position] for column in self._columns]) for position in positions]


def missing_work(cells: Mapping[str, Cell], request: Request, snapshot: Snapshot | None) -> Work:
    """A simulated row also serves a request for the theory alone."""
    work, stored = Work(), StoredCells(snapshot)
    request = replace(request, measures=named_for_store(request.measures, snapshot, work))
    shared_slots: dict[tuple[Slot, ...], tuple[Slot, ...]] = {}
    outdated = 0
    for key, cell in cells.items():
        measures, wanted = request.measures_of(cell), request.slots(cell)
        slots, bases, unmeasured, found = wanted, {}, [], stored.rows_of(key)
        if found:
            basis, old_basis = cell.basis(), cell.basis(of_format_1=True)
            if old_basis != basis and any(row.basis == old_basis for row in found):
                work.renamed_bases[old_basis] = basis
            # A layer's epochs are committed together, so its last row speaks for them all.
            last = {(row.kernel, row.layer): row for row in found}
            valid = {slot: row for slot, row in last.items() if row.status == "ok" and row.basis in (basis, old_basis)}
            slots = [slot for slot in wanted if slot not in valid or cell.simulate > valid[slot].simulated]
            newer = _newer_slots(cell, wanted, valid)
            if request.refresh:
                slots = [slot for slot in wanted if slot in slots or slot in newer]
            elif newer and newer.issuperset(slots):  # Any other missing row shows that this is no mere resumption.
                slots, outdated = [], outdated + 1
            bases = {slot: valid[slot].number for slot in slots if slot in valid}
            if measures:
                served = set(wanted).difference(slots)
                unmeasured = lacking_measures([row for row in found if (row.kernel, row.layer) in served], measures)
                if cell.train and not request.refresh and any(row.version < 2 for row in valid.values()):
                    unmeasured = _without_regression(unmeasured)
        if slots or unmeasured:
            result_hash = cell.result_hash(key) if slots else found[-1].cell
            rows = shared_slots.setdefault(tuple(slots), tuple(slots))
            work.jobs.append(Job(cell, key, result_hash, rows, measures, bases or _NONE, tuple(unmeasured)).trimmed())
    if outdated:
        work.remarks.append(
            f"An earlier version stored {outdated:,} of these cells, without the NTK's finite law or its other new "
            "results. They are kept as they are: add refresh=true to compute what they lack."
        )
    warn_of_replacements(work, snapshot)
    return work


_NONE: dict[Slot, int] = {}


def _newer_slots(cell: Cell, wanted: Sequence[Slot], stored: Mapping[Slot, StoredRow]) -> set[Slot]:
    """Those that the same request left out or left incomplete, if its rows are of version 1."""
    old = {slot: row for slot in wanted if (row := stored.get(slot)) and row.version < 2}
    if not old:
        return set()
    ntk, surrogate = ("ntk", cell.depth), ("surrogate", cell.depth)
    added = {ntk} if cell.train else set() if cell.normalize else {surrogate}
    newer = added.intersection(wanted).difference(stored)
    # The theory alone must not take a simulated row's place, and has nothing new for a centred network.
    if ntk in old and cell.simulate == old[ntk].simulated and (cell.simulate or not cell.normalize):
        newer.add(ntk)
    return newer


def _without_regression(rows: Iterable[Unmeasured]) -> list[Unmeasured]:
    """Trained cells of version 1 ignored `ridges`, and resuming must not train them again."""
    kept = (row._replace(measures=tuple(each for each in row.measures if each.name != "regression")) for row in rows)
    return [row for row in kept if row.measures]


def lacking_measures(rows: Iterable[StoredRow], measures: tuple[Measure, ...]) -> list[Unmeasured]:
    unmeasured = []
    for row in rows:
        place = Place(row.kernel, row.layer, row.epoch)
        if row.status == "ok" and (lacking := _lacking(row.measured, row.simulated, place, measures)):
            unmeasured.append(Unmeasured(row.number, place, row.simulated, lacking))
    return unmeasured


@lru_cache(maxsize=4096)
def _lacking(measured: str, simulated: bool, place: Place, measures: tuple[Measure, ...]) -> tuple[Measure, ...]:
    lacking, records = [], decode_records(measured)
    for measure in measures:
        if not measure.applies(place):
            continue
        record = records.get(measure.name)
        same = record is not None and (record.version == measure.version or (measure.any_version and not record.error))
        if record is None or not same or (measure.uses_simulation and simulated > record.simulated):
            lacking.append(measure)
        elif measure.coordinates:
            lacking += filter(None, [measure.beyond(record.at)])
        elif record.error:
            lacking.append(measure)
    return tuple(lacking)


def named_for_store(measures: tuple[Measure, ...], snapshot: Snapshot | None, work: Work) -> tuple[Measure, ...]:
    """Each under the column that it has in this store, or one that is free there."""
    holders: dict[str, str] = {}
    if snapshot is not None and measures:
        layout = snapshot.layout
        # A measure that gave no value has a record and no column. One whose rows were all superseded has the reverse.
        holders = dict.fromkeys(taken_names(layout.variables), "")
        holders |= {each.measure.lower(): each.identity for each in layout.described.values() if each.measure}
        holders |= {name.lower(): record.identity for name, record in snapshot.records()}
    named = with_names(measures, holders)
    plainest = {each.identity: each.function.own_name for each in measures if isinstance(each.function, PlainFunction)}
    for measure in named:
        if plainest.get(measure.identity, measure.name) != measure.name:
            work.remarks.append(f"{measure.identity} is stored as {measure.name}")
    return tuple(named)


def warn_of_replacements(work: Work, snapshot: Snapshot | None) -> None:
    replaced: Counter[str] = Counter()
    for row in (row for job in work.jobs for row in job.unmeasured):
        assert snapshot is not None
        records = decode_records(snapshot.variable("measured")[row.number])
        for measure in row.measures:
            if (old := records.get(measure.name)) and not old.error and old.version != measure.version:
                replaced[measure.name] += 1
    for name, count in replaced.items():
        work.remarks.append(
            f"warning: {name} has other code or settings now, so its results on {count:,} rows are replaced"
        )


def with_stored_values(job: Job, snapshot: Snapshot) -> Job:
    """With what its measures take from the store. A network that is drawn again is checked against its eigenvalues."""
    rows = []
    for row in job.unmeasured:
        names = {"dtype"}.union(*(measure.arguments for measure in row.measures))
        columns = {name: snapshot.variable(name)[row.number] for name in names.intersection(snapshot.layout.columns)}
        wanted = (
            row.needs & (Needs.EIGENVALUES | Needs.NETWORK) and snapshot.variable(count_name("eigenvalues"))[row.number]
        )
        rows.append(
            row._replace(columns=columns, eigenvalues=snapshot.array("eigenvalues", row.number) if wanted else None)
        )
    return job._replace(unmeasured=tuple(rows)) if rows else job
