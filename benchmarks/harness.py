"""What the benchmarks share: the baselines that targets are measured against."""

import importlib.util
import os
from pathlib import Path
from types import ModuleType


def load_baselines() -> ModuleType:
    """baselines.py, or another file with its two functions that $KERNEL_SPECTRA_BASELINES names."""
    default = Path(__file__).with_name("baselines.py")
    path = Path(os.environ.get("KERNEL_SPECTRA_BASELINES", default))
    spec = importlib.util.spec_from_file_location("baselines", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise SystemExit(f"No baselines at {path}: set KERNEL_SPECTRA_BASELINES to the path of baselines.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
