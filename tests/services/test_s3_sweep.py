import json
import os
import signal

import pytest

from services.s3_server import ACCESS_KEY, BUCKET, SECRET_KEY, s3_client, s3_url  # noqa: F401
from services.sweeps import BIN, CELLS, assert_same_results
from spectral_workflows import open_store

pytestmark = pytest.mark.service


def test_a_sweep_to_s3_is_killed_resumed_and_queried(s3_url, workspace, local_store):  # noqa: F811
    workspace.store = s3_url
    workspace.gate.touch()
    with workspace.start("cluster.workers=1") as driver:
        workspace.wait(driver, lambda: workspace.held_workers() and workspace.stored_cells(), "a commit")
        assert workspace.run("cluster.workers=1") == 2
        assert str(driver.pid) in workspace.output, "a second writer is told of the first"
        os.killpg(driver.pid, signal.SIGKILL)
    before = workspace.stored_cells()
    assert 0 < before < CELLS

    workspace.gate.unlink()
    assert workspace.run("cluster.workers=1") == 0, workspace.output
    assert_same_results(s3_url, local_store)
    assert open_store(s3_url).frame().groupby("run")["key"].nunique().tolist() == [before, CELLS - before]

    answer = workspace.folder / "answer.json"
    with workspace.launch(BIN / "kernel-spectra", "query", s3_url, "kernel=ntk", "--format=json", log=answer) as query:
        assert query.wait(60) == 0
    expected = open_store(local_store).frame("kernel=ntk")["w1"]
    # Round-off only, as in assert_same_results.
    assert sorted(row["w1"] for row in json.loads(answer.read_text())) == pytest.approx(sorted(expected), rel=1e-9)

    with s3_client(os.environ["AWS_ENDPOINT_URL"]) as client:
        listing = client.list_objects_v2(Bucket=BUCKET, Prefix=s3_url.rpartition("/")[2])["Contents"]
        stored = b"".join(client.get_object(Bucket=BUCKET, Key=item["Key"])["Body"].read() for item in listing)
    written = stored.decode("latin-1") + json.dumps(open_store(s3_url).runs) + workspace.output
    assert ACCESS_KEY not in written
    assert SECRET_KEY not in written
