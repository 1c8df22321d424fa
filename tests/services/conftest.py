import pytest

from services.slurm_server import slurm_cluster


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
