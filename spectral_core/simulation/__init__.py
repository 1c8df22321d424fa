"""Finite random networks and their exact kernels."""

from spectral_core.orthonormality import Orthonormality
from spectral_core.simulation.cost import Cost, estimate_cost
from spectral_core.simulation.result import Simulation
from spectral_core.simulation.run import simulate

__all__ = ["Cost", "Orthonormality", "Simulation", "estimate_cost", "simulate"]
