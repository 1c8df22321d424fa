"""Writing a figure, a report or an export over an earlier one."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4


def replace_file(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """The place to write a file's new content. It is all or nothing, so that a full disk leaves the old file whole."""
    if path.exists() and not path.is_file():  # Such as /dev/stdout.
        yield path
        return
    target = path.resolve()
    draft = target.with_name(f".{uuid4().hex}.part")
    try:
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
