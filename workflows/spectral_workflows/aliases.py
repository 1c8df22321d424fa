"""Modules under the paths that they had in release 0.1.0, for the imports and pickles that name those."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_ANALYSIS = ("cube", "filters", "law", "query", "rates", "reader", "status", "summary")
ALIASES = {
    **{f"store.{name}": f"analysis.{name}" for name in _ANALYSIS},
    **{f"inputs.{name}": f"inputs.readers.{name}" for name in ("arrays", "official", "tables")},
    "store.output": "commands.output",
    "outlier_rule": "analysis.outliers",
    "config.checks": "checks",
}


class _Finder:
    """Loads each only when it is asked for, as most are slow to import."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        package, _dot, path = name.partition(".")
        return ModuleSpec(name, self) if package == "spectral_workflows" and path in ALIASES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(f"spectral_workflows.{ALIASES[module.__name__.partition('.')[2]]}")


sys.meta_path.append(_Finder())
