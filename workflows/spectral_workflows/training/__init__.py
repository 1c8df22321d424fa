"""Train a network and record the spectra of its kernels along the way. JAX is imported only when training starts."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spectral_workflows.training.run import train_network

__all__ = ["train_network"]


def __getattr__(name: str) -> Any:
    if name != "train_network":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from spectral_workflows.training.run import train_network

    return train_network
