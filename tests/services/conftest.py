import pytest

from services.slurm_server import slurm_cluster
from services.sweeps import Workspace


@pytest.fixture(scope="session")
def _slurm_cluster():
    with slurm_cluster() as cluster:
        yield cluster


@pytest.fixture
def slurm(_slurm_cluster, monkeypatch):
    """Runs Slurm's commands. The environment points child processes at the same cluster."""
    monkeypatch.setenv("SLURM_CONF", str(_slurm_cluster.config))
    yield _slurm_cluster
    _slurm_cluster.cancel_all()


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path / "my sweeps"
    folder.mkdir()
    return Workspace(folder)


@pytest.fixture(scope="session")
def local_store(tmp_path_factory):
    """The sweep's results on this machine, uninterrupted."""
    workspace = Workspace(tmp_path_factory.mktemp("local"))
    assert workspace.run("cluster.workers=1") == 0, workspace.output
    return workspace.store
