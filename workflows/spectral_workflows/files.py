"""Writing a figure or a report over an earlier one."""

import shutil
from pathlib import Path
from uuid import uuid4


def replace_file(path: Path, content: bytes) -> None:
    """All or nothing, so that a full disk leaves the old file whole."""
    if path.exists() and not path.is_file():  # Such as /dev/stdout.
        path.write_bytes(content)
        return
    target = path.resolve()
    draft = target.with_name(f".{uuid4().hex}.part")
    try:
        draft.write_bytes(content)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
