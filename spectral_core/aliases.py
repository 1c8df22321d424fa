"""Modules and classes under the paths that they had in release 0.1.0, for the imports and pickles that name those."""

import inspect
import pkgutil
import sys
from typing import Any

from spectral_core.limit.continuum import ContinuumLaw
from spectral_core.limit.law import LimitLaw

ALIASES = {
    **{name: f"model.{name}" for name in ("activations", "network", "quadrature")},
    **{f"limit.{name}": f"predictions.{name}" for name in ("distances", "outliers", "regression")},
    "ridge": "predictions.ridge",
    "simulation.orthonormality": "orthonormality",
    "limit.inputs": "model.inputs",
    "limit.distribution.Distribution": "limit.distribution.PiecewiseLaw",
}

for _old, _new in ALIASES.items():
    _parent, _, _name = f"spectral_core.{_old}".rpartition(".")
    setattr(pkgutil.resolve_name(_parent), _name, _target := pkgutil.resolve_name(f"spectral_core.{_new}"))
    if inspect.ismodule(_target):
        sys.modules[f"spectral_core.{_old}"] = _target


def _unpickle_law(law: LimitLaw, state: dict[str, Any]) -> None:
    if "_chain" in state:
        chain, coarser, overlap = state["_chain"], state["_coarser"], state["overlap"]
        rebuilt = ContinuumLaw(chain, coarser, overlap) if coarser else LimitLaw(chain, state["shift"], overlap)
        law.__class__, state = type(rebuilt), vars(rebuilt)
    vars(law).update(state)


LimitLaw.__setstate__ = _unpickle_law  # type: ignore[attr-defined]
