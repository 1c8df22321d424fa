"""One factor of a grid's product: an axis, or axes that advance together."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from operator import lt
from typing import Any

from spectral_workflows.grid.axes import AXES
from spectral_workflows.grid.cell import compact

PER_LAYER = {name: axis.per_layer for name, axis in AXES.items() if axis.per_layer is not None}


class Factor:
    """Its entries are numbered from 0, and each gives a value to every one of its axes. No two are the same."""

    def __init__(self, axes: Mapping[str, Sequence[Any]]) -> None:
        self.axes = dict(axes)
        if not any(map(_is_strictly_ascending, axes.values())):  # As a range is, which may be very long.
            distinct: dict[Hashable, int] = {}
            for entry, values in enumerate(zip(*axes.values(), strict=True)):
                distinct.setdefault(tuple(map(_identity, axes, values)), entry)
            self.axes = {name: [values[entry] for entry in distinct.values()] for name, values in axes.items()}
        self.size = len(next(iter(self.axes.values())))
        #: The axes that have a list, with a value for each layer, in some entry.
        self.with_lists = [name for name in axes if name in PER_LAYER and tuple in map(type, axes[name])]
        self._firsts: dict[frozenset[str], dict[Hashable, int]] = {}

    def values(self, entry: int) -> dict[str, Any]:
        """As a cell holds them."""
        return {
            name: as_layers(name, values[entry]) if name in PER_LAYER else values[entry]
            for name, values in self.axes.items()
        }

    def listed_depths(self, entry: int) -> dict[str, int]:
        """The depth that each of the entry's lists implies."""
        lists = ((name, self.axes[name][entry]) for name in self.with_lists)
        return {name: len(value) - PER_LAYER[name] for name, value in lists if type(value) is tuple}

    def first_like(self, entry: int, ignored: frozenset[str], listed: int | None, depth: int | None) -> int | None:
        """The first entry that has this one's values, but for the depth and the `ignored` axes.

        It must have lists for `listed` layers, or with None no lists. If `depth` is given, it must not set another.
        """
        if ignored not in self._firsts:
            firsts = self._firsts[ignored] = {}
            for other in range(self.size):
                for role in self._roles(other):
                    firsts.setdefault((self._likeness(other, ignored), *role), other)
        return self._firsts[ignored].get(
            (self._likeness(entry, ignored), listed, depth if "depth" in self.axes else None)
        )

    def _likeness(self, entry: int, ignored: frozenset[str]) -> Hashable:
        values = self.values(entry).items()
        return tuple(_identity(name, value) for name, value in values if name != "depth" and name not in ignored)

    def _roles(self, entry: int) -> Iterator[tuple[int | None, int | None]]:
        """The values of `listed` and `depth` under which `first_like` may give it."""
        listed = set(self.listed_depths(entry).values())
        if len(listed) == 1:
            yield listed.pop(), None
        elif not listed:
            yield None, None
            if "depth" in self.axes:
                yield None, self.axes["depth"][entry]


def independent_groups(names: Iterable[str], zipped: Iterable[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """The axes of each factor."""
    tied = {name: group for group in zipped for name in group}
    return list(dict.fromkeys(tied.get(name, (name,)) for name in names))


def as_layers(name: str, value: Any) -> tuple[Any, ...] | None:
    """A per-layer axis's value as a cell holds it: one entry, if one value says the same as the list."""
    if type(value) is not tuple:
        return None if value is None else (value,)
    if AXES[name].spares_first_layer and len(later := compact(value[1:] or value)) == 1:
        return later
    return compact(value)


def _identity(name: str, value: Any) -> Hashable:
    """Two values are the same if they give a cell the same key. A mapping of settings does so through its columns."""
    axis = AXES[name]
    if axis.columns and name not in PER_LAYER and value is not None:
        return repr(sorted(axis.columns(value).items()))
    return value  # type: ignore[no-any-return]


def _is_strictly_ascending(values: Sequence[Any]) -> bool:
    if isinstance(values, range):
        return values.step > 0
    return set(map(type, values)) <= {int, float} and all(map(lt, values, islice(values, 1, None)))
