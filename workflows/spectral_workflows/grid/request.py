"""What a sweep wants of each of its cells."""

from dataclasses import dataclass

KERNELS = ("ck", "ntk", "surrogate")


@dataclass(frozen=True)
class Request:
    # These two choose rows, and change none that is there already.
    kernels: tuple[str, ...] = KERNELS
    all_layers: bool = True
    # These change what a row holds, so they are in the cell's hash.
    spikes: int | None = None
    ridges: tuple[float, ...] = ()
    extras: tuple[str, ...] = ()
