"""Importing this loads what every worker needs, so that forked workers share the work and the memory."""

import gc

import scipy.linalg
import scipy.special  # noqa: F401

from spectral_core.simulation import ziggurat  # noqa: F401
from spectral_workflows.tasks import batch, watch, worker  # noqa: F401

gc.freeze()  # A collection would copy every page that the forks share.
