from pathlib import Path

from spectral_workflows.inputs.dataset import Contents


def read_table(path: Path) -> Contents:
    raise NotImplementedError
