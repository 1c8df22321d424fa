"""What a run records about itself."""

import os
import platform
import re
import shlex
import socket
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from typing import Any
from uuid import uuid4

PACKAGES = ("kernel-spectra", "numpy", "scipy", "numba", "dask", "distributed", "hydra-core", "numcodecs", "jax")
REDACTED = "<redacted>"

_SECRET = r"secret|passw(?:or)?d|credential|(?:access|api|private)[_-]?key|token(?![a-z])"
_SECRET_NAME = re.compile(_SECRET, re.IGNORECASE)
# As in `export AWS_SECRET_ACCESS_KEY=...` or `--password=...` in a job's prologue.
_SECRET_ASSIGNMENT = re.compile(rf"""((?:{_SECRET})\w*\s*=\s*)("[^"]*"|'[^']*'|[^\s,;'"\]}}]+)""", re.IGNORECASE)
_URL_LOGIN = re.compile(r"(?<=://)[^\s@/:]+:[^\s@]+(?=@)")
_AWS_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


def stamp(provenance: Mapping[str, Any]) -> dict[str, Any]:
    """The caller's record without credentials, and with a new run's name, the time, the host and the versions."""
    now = datetime.now(UTC)
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    with suppress(FileNotFoundError):  # The working folder may have been removed.
        provenance = {"directory": os.getcwd(), **provenance}
    return {
        **redact(provenance),
        "run": f"{now:%Y%m%dT%H%M%S}-{uuid4().hex[:8]}",
        "started": now.isoformat(timespec="microseconds"),
        "host": socket.gethostname(),
        "versions": versions,
    }


def command_line(record: Mapping[str, Any], location: str) -> str:
    """The shell line that does what a run did, from its `directory`. Empty if its record doesn't say.

    `location` stands for the store where the record doesn't name it.
    """
    first, *rest = overrides = record.get("overrides") or [""]
    config_dir = ["--config-dir", record["config_dir"]] if record.get("config_dir") else []
    if "command" in record:
        words = record["command"]
    elif "merged" in record:
        words = ["merge", *record["merged"], "--out", location]
    elif first == "measure":
        words = [first, location, *rest]
    elif first == "extend":
        words = [first, record["config"]["store"], *rest, *config_dir]
    elif "config" in record and "overrides" in record:
        words = ["run", *filter(None, overrides), *config_dir]
    else:
        return ""
    return shlex.join(["kernel-spectra", *map(str, words)])


def redact(value: Any) -> Any:
    """A copy of nested settings with whatever looks like a credential replaced."""
    if isinstance(value, Mapping):
        return {
            str(name): REDACTED if item and _SECRET_NAME.search(str(name)) else redact(item)
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [redact(item) for item in value]
    if not isinstance(value, str):
        return value
    for variable in _AWS_VARIABLES:
        # A stand-in key such as "test" would match ordinary words.
        if len(secret := os.environ.get(variable, "")) >= 8:
            value = value.replace(secret, REDACTED)
    return _URL_LOGIN.sub(REDACTED, _SECRET_ASSIGNMENT.sub(rf"\1{REDACTED}", value))
