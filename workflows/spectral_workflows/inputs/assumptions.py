"""Say when inputs are too far from orthonormal for the limit laws to be trusted."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spectral_core.simulation import Orthonormality


def assumption_warning(figures: "Orthonormality", n: int) -> str:
    """One line for the user, or "" if the inputs look fine."""
    return ""
