"""A row's limit law, with what the store keeps of it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

import spectral_core as sc
from spectral_core.limit.spectrum import network_law
from spectral_core.model.network import Network
from spectral_workflows.grid.cell import LawKey


@dataclass(frozen=True)
class SolvedLaw:
    #: None if there is no law; the note then says why.
    law: sc.LimitLaw | None
    note: str = ""
    residual: float = np.nan
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)


def solve_law(key: LawKey, inputs: sc.MarchenkoPastur | sc.Empirical, network: Network) -> SolvedLaw:
    """A law that is unknown, or past float64, is a result with a reason. One that fails to converge is an error,
    but for an uncentred NTK's: its equations are the hardest, and its simulation is worth having without them.
    """
    try:
        return _solved(key, inputs, network)
    except sc.ConvergenceError as reason:
        if key.kernel == "ck" or network.centred:
            raise
        return SolvedLaw(None, str(reason))


def _solved(key: LawKey, inputs: sc.MarchenkoPastur | sc.Empirical, network: Network) -> SolvedLaw:
    try:
        law = network_law(key.kernel, inputs, network, key.depth if key.kernel == "ck" else None)
    except (sc.NoLimitError, sc.PrecisionError) as reason:
        return SolvedLaw(None, str(reason))
    arrays: dict[str, NDArray[Any]] = {}
    note = ""
    # From the easiest to resolve to the hardest. What comes before a refusal is right, and is kept.
    try:
        arrays["curve_x"], arrays["curve_pdf"], arrays["curve_cdf"] = law.curve()
        arrays["atom_locations"], arrays["atom_masses"] = np.reshape(law.atoms, (-1, 2)).T
        arrays["support"] = np.ravel(law.support)
    except sc.PrecisionError as reason:
        note = str(reason)
    return SolvedLaw(law, note, law.residual if arrays else np.nan, arrays)
