"""Importing this loads what every worker needs, so that forked workers share the work and the memory."""

import gc

from numba.core.registry import cpu_target

import spectral_core.limit.spectrum
import spectral_core.simulation.gaussian  # noqa: F401
from spectral_workflows.tasks import batch, worker  # noqa: F401

cpu_target.target_context.refresh()  # Numba imports most of itself only when it first loads compiled code.
gc.freeze()  # A collection would copy every page that the forks share.
