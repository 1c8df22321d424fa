"""Starting and stopping the real programs that the service tests need."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest


def unavailable(reason):
    """Skip for a user, but fail in CI, where a skip would hide that nothing was tested."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def program(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    return path or unavailable(f"{name} is not installed; .ci/install-services installs it")


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def wait_for(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting for {what} after {seconds} s"
        time.sleep(0.2)
    return result


def family(pid):
    """A process and its descendants."""
    try:
        parent = psutil.Process(pid)
        return [parent, *parent.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def listening_addresses(pid):
    """The IP addresses on which a process and its descendants listen."""
    addresses = set()
    for process in family(pid):
        with suppress(psutil.NoSuchProcess):
            addresses |= {c.laddr.ip for c in process.net_connections("tcp") if c.status == psutil.CONN_LISTEN}
    return addresses


@contextmanager
def daemon(command, log, **options):
    """Run a command until the block ends, then kill it and its descendants: their state is all scratch."""
    with log.open("a") as output:
        process = subprocess.Popen(
            [str(part) for part in command], stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            for member in family(process.pid):
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()
