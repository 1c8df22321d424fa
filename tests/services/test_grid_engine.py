import pytest

from services.daemons import wait_for
from services.grid_engine_server import grid_engine
from services.sweeps import assert_same_results

pytestmark = pytest.mark.service

SITE = """
defaults: [sge, _self_]
interface: lo
jobs: 1
threads: 2
memory: 1GB
queue: all.q
account: 0123
directives: [-pe smp 2, -v GATE]
prologue:
  - echo "${JOB_ID} ${NSLOTS} ${QUEUE}" >> started
"""


def test_a_sweep_outlives_a_deleted_job_and_gives_the_local_store(workspace, local_store):
    (workspace.folder / "cluster").mkdir()
    (workspace.folder / "cluster/site.yaml").write_text(SITE)
    workspace.gate.touch()
    with grid_engine() as sge, workspace.start("--config-dir=.", "cluster=site", prefix=sge.prefix) as driver:
        workspace.wait(driver, workspace.held_workers, "a worker to be held")
        assert "project:                    0123" in sge("qstat", "-j", "1")
        sge("qdel", "1")
        wait_for(lambda: "1" not in sge.jobs(), "the job to end")
        workspace.gate.unlink()
        assert driver.wait(120) == 0, workspace.output
        wait_for(lambda: not sge.jobs(), "the driver's job to be deleted", seconds=20)
    assert_same_results(workspace.store, local_store)
    assert (workspace.folder / "started").read_text() == "1 2 all.q\n2 2 all.q\n"
    assert len(list(workspace.folder.glob("kernel-spectra-jobs/*/job[12].log"))) == 2
