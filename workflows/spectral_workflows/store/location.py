"""Where a store is: a folder, or a prefix in an S3 bucket."""

import os
import re
from pathlib import Path

from spectral_workflows.errors import UsageError
from spectral_workflows.store.storage.base import Storage

Location = str | os.PathLike[str]


def check_location(location: Location) -> str:
    """The location in its usual spelling. Nothing is opened, and a refused URL is not echoed."""
    text = os.fspath(location)
    if not text.strip():
        raise UsageError("store: give a folder or s3://bucket/prefix")
    if not re.match(r"[A-Za-z][A-Za-z0-9+.-]+://|s3:/", text):
        return os.path.expanduser(text)
    if "@" in text or "?" in text:
        raise UsageError("store: a URL may not hold credentials or options; set AWS_* variables or an AWS profile")
    if not re.fullmatch(r"s3://[\w.-]+/[^/].*", text):
        raise UsageError("store: the only URL allowed is s3://bucket/prefix")
    return text.rstrip("/")


def open_storage(location: Location) -> Storage:
    text = check_location(location)
    if text.startswith("s3://"):
        try:
            from spectral_workflows.store.storage.s3 import S3Storage
        except ModuleNotFoundError:
            raise UsageError(
                "store: s3:// needs botocore; in a clone of kernel-spectra, run: pip install '.[s3]'"
            ) from None
        return S3Storage(text)

    from spectral_workflows.store.storage.folder import FolderStorage

    return FolderStorage(Path(text))
