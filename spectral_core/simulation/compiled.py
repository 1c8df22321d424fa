"""How the simulator's loops are compiled."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F) -> F:
    """Compile on first use, and cache the result on disk if any folder is writable."""
    dispatcher = numba.njit(nogil=True, error_model="numpy", fastmath={"contract"})(function)
    with contextlib.suppress(RuntimeError):
        dispatcher.enable_caching()
    return cast(F, dispatcher)
