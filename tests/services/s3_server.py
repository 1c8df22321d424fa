"""A real S3 server, SeaweedFS, on loopback. A test module imports the ``s3_url`` fixture."""

import json
import os
import tempfile
import uuid
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import botocore.config
import botocore.exceptions
import botocore.session
import pytest

from services.daemons import daemon, free_ports, listening_addresses, program, wait_for

ACCESS_KEY = "made-up-access-key"
SECRET_KEY = "made-up-secret-key"
BUCKET = "spectra"
_ENDPOINT = pytest.StashKey[str]()


def s3_client(endpoint):
    return closing(
        botocore.session.Session().create_client(
            "s3",
            endpoint_url=endpoint,
            region_name="us-east-1",
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            config=botocore.config.Config(retries={"total_max_attempts": 1}),
        )
    )


@contextmanager
def seaweedfs():
    weed = program("weed")
    with tempfile.TemporaryDirectory(prefix="seaweedfs-") as name, ExitStack() as cleanup:
        folder = Path(name)
        identity = {
            "name": "tests",
            "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [f"{part}.{port}" for part in ("master", "volume", "filer", "s3") for port in ("port", "port.grpc")]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        flags = {
            **ports,
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 100,
            "filer.localSocket": folder / "filer.sock",
            "s3": "true",
            "s3.localSocket": folder / "s3.sock",
            "s3.port.iceberg": 0,
            "s3.config": folder / "s3.json",
        }
        for part in ("master", "volume", "filer", "s3"):  # No flag moves these sockets.
            socket = Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock")
            cleanup.callback(socket.unlink, missing_ok=True)
        endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        command = [weed, "-logtostderr", "server", *(f"-{flag}={value}" for flag, value in flags.items())]
        with daemon(command, folder / "log", cwd=folder) as server, s3_client(endpoint) as client:

            def accepts_writes():
                assert server.poll() is None, (folder / "log").read_text()
                try:
                    if not client.list_buckets()["Buckets"]:
                        client.create_bucket(Bucket=BUCKET)
                    return client.put_object(Bucket=BUCKET, Key="ready", Body=b"yes")
                except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
                    return False

            wait_for(accepts_writes, "the S3 server")
            assert listening_addresses(server.pid) == {"127.0.0.1"}
            yield endpoint


@pytest.fixture
def s3_url(request, monkeypatch):
    """A fresh ``s3://`` prefix. The environment points every S3 client, in child processes too, at the server."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    # A session fixture would start one server for each module that imports it.
    if _ENDPOINT not in request.config.stash:
        stack = ExitStack()
        request.config.add_cleanup(stack.close)
        request.config.stash[_ENDPOINT] = stack.enter_context(seaweedfs())
    monkeypatch.setenv("AWS_ENDPOINT_URL", request.config.stash[_ENDPOINT])
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"
