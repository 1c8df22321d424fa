"""The store: an append-only table of spectra in one zarr group. docs/store.md describes the format."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spectral_workflows.store.law import StoredLaw as StoredLaw
    from spectral_workflows.store.progress import finished_cells as finished_cells
    from spectral_workflows.store.reader import Store as Store
    from spectral_workflows.store.reader import open_store as open_store
    from spectral_workflows.store.row import Row as Row
    from spectral_workflows.store.writer import Writer as Writer
    from spectral_workflows.store.writer import open_writer as open_writer

# Workers import Row and nothing else, so pandas and xarray are loaded only on demand.
_MODULES = {
    "Row": "row",
    "Store": "reader",
    "StoredLaw": "law",
    "Writer": "writer",
    "finished_cells": "progress",
    "open_store": "reader",
    "open_writer": "writer",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
