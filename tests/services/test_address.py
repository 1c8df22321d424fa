import sys
from contextlib import contextmanager

import pytest
from distributed import Client, Security

from services.daemons import free_ports, listening_addresses
from services.sweeps import assert_same_results

pytestmark = pytest.mark.service

LOOPBACK = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
OTHER_VERSION = "import spectral_core; spectral_core.NUMERICS_VERSION = 999"


@contextmanager
def dask_process(workspace, role, *arguments):
    command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *LOOPBACK, *arguments]
    with workspace.launch(*command, log=workspace.folder / f"{role}.log") as process:
        yield process
        assert listening_addresses(process.pid) == {"127.0.0.1"}


def test_a_sweep_over_tls_waits_for_a_worker_and_leaves_the_scheduler_clean(workspace, local_store):
    made = Security.temporary()
    cert, key = workspace.folder / "cert.pem", workspace.folder / "key.pem"
    cert.write_text(made.tls_client_cert)
    key.write_text(made.tls_client_key)
    tls = ["--protocol=tls", f"--tls-ca-file={cert}", f"--tls-cert={cert}", f"--tls-key={key}"]
    (port,) = free_ports(1)
    address = f"tls://127.0.0.1:{port}"
    settings = ["cluster.tls.ca_file=cert.pem", "cluster.tls.cert=cert.pem", "cluster.tls.key=key.pem"]
    with (
        dask_process(workspace, "scheduler", f"--port={port}", *tls),
        workspace.start("cluster=address", f"cluster.address={address}", "cluster.threads=1", *settings) as driver,
    ):
        workspace.wait(driver, lambda: "waiting for a worker to join" in workspace.output, "the driver to wait")
        with dask_process(workspace, "worker", address, "--nthreads=2", *tls):
            assert driver.wait(120) == 0, workspace.output
            with Client(address, security=made, set_as_default=False) as client:
                assert client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)) == 0
                (plugins,) = client.run(lambda dask_worker: list(dask_worker.plugins)).values()
    assert not [name for name in plugins if "kernel-spectra" in name]
    assert_same_results(workspace.store, local_store)


def test_a_worker_with_other_numerics_is_refused_even_if_it_joins_late(workspace):
    (port,) = free_ports(1)
    address = f"tcp://127.0.0.1:{port}"
    with (
        dask_process(workspace, "scheduler", f"--port={port}"),
        workspace.start("cluster=address", f"cluster.address={address}") as driver,
    ):
        workspace.wait(driver, lambda: "waiting for a worker to join" in workspace.output, "the driver to wait")
        with dask_process(workspace, "worker", address, "--no-nanny", f"--preload={OTHER_VERSION}"):
            assert driver.wait(120) == 2
    assert "has version 999 of the numerics" in workspace.output
    assert workspace.stored_cells() == 0
