"""How the solver's loops are compiled and cached."""

import hashlib
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar, cast

import numba

from spectral_core.compile_cache import cached

F = TypeVar("F", bound=Callable[..., Any])

# No loop allocates, so reference counting is off. NaN and infinity keep their meaning: the checks rely on them.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "nsz"}, "nogil": True, "_nrt": False}
_INNER: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def inner(function: F) -> F:
    """A function that only compiled code calls."""
    return cast(F, numba.njit(**_INNER)(function))


def inlined(function: F) -> F:
    return cast(F, numba.njit(**_INNER, forceinline=True)(function))


def vectorised_sum(function: F) -> F:
    """An inner function whose sums may be reordered, so that they run in vector lanes."""
    options: dict[str, Any] = _INNER | {"fastmath": {"contract", "nsz", "reassoc"}}
    return cast(F, numba.njit(**options)(function))


def entry_point(function: F) -> F:
    """A function that Python calls."""
    return cast(F, cached(numba.njit(**_OPTIONS)(function)))


def source_digest(*modules: ModuleType) -> int:
    """Numba's cache watches one file. An entry point that closes over this number is rebuilt when a callee changes."""
    text = "".join(inspect.getsource(module) for module in modules)
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:7])
