"""Results are filed under the driver's version of the numerics, so no other version may compute them."""

import socket

from spectral_workflows.errors import UsageError


def require_numerics(version: int) -> None:
    """Raise unless this process has the driver's numerics. Each task calls it first, as workers join at any time."""
    import spectral_core

    if version != spectral_core.NUMERICS_VERSION:
        raise UsageError(
            f"the worker on {socket.gethostname()} has version {spectral_core.NUMERICS_VERSION} of the numerics and "
            f"the driver has version {version}: install the same kernel-spectra on both"
        )
