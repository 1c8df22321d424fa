"""Results are filed under the version of the numerics that computed them, so no other version may add to them."""

import hashlib
import socket
from functools import cache

import numpy as np

from spectral_workflows.errors import UsageError

_USUAL_DRAWS = "e063c4f3"


def numerics_version() -> int | str:
    """Ours, with a mark if NumPy draws other numbers than it used to: it doesn't promise to keep its streams."""
    import spectral_core  # Slow, and a bad cluster setting should not wait for it.

    version = spectral_core.NUMERICS_VERSION
    return version if _draws() == _USUAL_DRAWS else f"{version} with NumPy's random stream {_draws()}"


def require_numerics(version: int | str, who: str = "", found: int | str | None = None) -> None:
    """Raise unless this process, or `who`, has the driver's numerics. Each task asks, as workers join at any time."""
    who, found = (who, found) if who else (f"the worker on {socket.gethostname()}", numerics_version())
    if found != version:
        has = "can't import this kernel-spectra" if found is None else f"has version {found} of the numerics"
        raise UsageError(f"{who} {has}, and the driver has version {version}: install the same packages on both")


@cache
def _draws() -> str:
    """Of each kind that the inputs, the simulator and training take from NumPy."""
    seed = np.random.SeedSequence(2**100 + 1, spawn_key=(1, 2))
    rng = np.random.default_rng(seed).spawn(2)[1]
    drawn = [
        seed.generate_state(3, np.uint64) >> np.uint64(40),
        *(rng.standard_normal(2000, dtype) for dtype in (np.float64, np.float32)),
        *(rng.standard_t(dof, 200) for dof in (2.5, 30)),
        rng.uniform(-1, 2, 200),
        rng.permutation(200),
        *(rng.integers(high, size=200) for high in (2, 2**63)),
    ]
    # Sums to six digits, which a different maths library leaves alone.
    sums = ",".join(f"{np.arange(1.0, len(each) + 1) @ each.astype(np.float64):.5e}" for each in drawn)
    return hashlib.sha256(sums.encode()).hexdigest()[:8]
