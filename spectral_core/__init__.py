"""Limit spectra and finite simulations of the conjugate kernel and the neural tangent kernel."""

from spectral_core.activations import Activation
from spectral_core.errors import ConvergenceError, NoLimitError, PrecisionError

NUMERICS_VERSION = 1
"""Raised whenever a change alters a computed result, so that sweeps don't reuse the old one."""

__all__ = ["Activation", "ConvergenceError", "NoLimitError", "PrecisionError"]
