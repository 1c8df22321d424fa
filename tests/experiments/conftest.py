"""The paper's experiments run from their own configs, scaled down, on a real local cluster."""

import numpy as np
import pytest

from spectral_workflows import open_store, run_sweep
from spectral_workflows.inputs.readers.official import cache_folder


@pytest.fixture
def run_experiment(scheduler_address, tmp_path):
    """(name, scale, more overrides) -> the store."""

    def run(name, scale, *overrides):
        settings = [f"sweep={name}", f"scale={scale}", f"store={tmp_path / name}.zarr", "figures=false"]
        result = run_sweep([*settings, "cluster=address", f"cluster.address={scheduler_address}", *overrides])
        assert result.computed > 0
        assert result.failed == 0
        return open_store(result.store)

    return run


@pytest.fixture
def install_cifar10(data_folder, tmp_path, monkeypatch):
    """Lay out .npz files of images where, and as, the input `cifar10` expects the official release."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder = cache_folder("cifar10")
    if not folder.is_relative_to(tmp_path):
        pytest.skip("this platform's cache folder can't be moved, and may hold the real CIFAR-10")
    folder.mkdir(parents=True)

    def records(images, labels):
        return np.column_stack([labels, images.transpose(0, 3, 1, 2).reshape(len(images), -1)]).astype(np.uint8)

    def install(*names):
        files = [dict(np.load(data_folder / name)) for name in names]
        training = np.concatenate([records(file["x"], file["y"]) for file in files])
        for number, batch in enumerate(np.array_split(training, 5), start=1):
            batch.tofile(folder / f"data_batch_{number}.bin")
        if "x_test" in files[0]:
            records(files[0]["x_test"], files[0]["y_test"]).tofile(folder / "test_batch.bin")
        return files[0]

    return install
