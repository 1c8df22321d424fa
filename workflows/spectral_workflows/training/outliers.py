"""A trained spectrum's outliers against the limit law at initialisation."""

import numpy as np
from numpy.typing import NDArray

from spectral_core import LimitLaw
from spectral_workflows.outlier_rule import find_outliers


def outlier_results(
    law: LimitLaw, eigenvalues: NDArray[np.float64]
) -> tuple[dict[str, str | int | float], dict[str, NDArray[np.float64]]]:
    """The columns and arrays that say which eigenvalues have left the law."""
    escaped = find_outliers(eigenvalues, law.support, [location for location, _ in law.atoms])
    edge = max([high for _, high in law.support] + [location for location, _ in law.atoms])
    return {"outlier_count": escaped.size, "initial_edge": float(edge)}, {"escaped_eigenvalues": escaped}
