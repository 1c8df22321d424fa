"""A store in a folder, on a local or a cluster file system.

The lock relies on rename alone, since flock may be local to one node. It is the folder `.lock/<token>/`, and every
file is written there before it is renamed into place. Removing that folder therefore frees the lock, drops a dead
writer's partial files, and stops a writer that was only asleep.
"""

import errno
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

from spectral_workflows.store.storage.base import LockLostError, require_posix

LOCK = ".lock"
RECORD = "holder.json"
# Left in an empty folder by a file manager or mkfs.
LITTER = (".DS_Store", "lost+found")
# What rename reports when its target is a folder with something in it.
OCCUPIED = (errno.ENOTEMPTY, errno.EEXIST)
# A commit changes dozens of small files, and a disk serves flushes that wait together in one go.
FLUSHES_AT_ONCE = 8
# NFS reports a path that another machine has removed or replaced as stale.
GONE = (errno.ENOENT, errno.ENOTDIR, errno.ESTALE)
# Some network file systems can't flush a folder, or a drive's cache.
UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.ENOTTY)
# Seconds before each new try of a stale path.
STALE_WAITS = (0, 0.01, 0.1, 0.5, 1, 2)

Found = TypeVar("Found")


class FolderStorage:
    def __init__(self, root: Path) -> None:
        self.location = str(root)
        self._root = root.resolve()
        self._token = uuid4().hex
        self._staging = self._root / LOCK / self._token

    def read(self, key: str) -> bytes | None:
        return _looked_up((self._root / key).read_bytes)

    def sizes(self) -> dict[str, int]:
        paths = _looked_up(lambda: [*self._root.glob(".z*"), *self._root.glob("[!.]*/*")]) or []
        found = {path.relative_to(self._root).as_posix(): _looked_up(path.stat) for path in paths}
        return {key: status.st_size for key, status in found.items() if status}

    def is_vacant(self) -> bool:
        if not self._root.exists():
            return True
        return self._root.is_dir() and all(
            entry.name in LITTER or (entry.is_dir() and entry.name.partition("-")[0] == LOCK)
            for entry in self._root.iterdir()
        )

    def prepare(self, files: Mapping[str, bytes]) -> None:
        require_posix()
        if self._root.exists():
            return
        draft = self._root.with_name(f".kernel-spectra-{self._token}")
        draft.mkdir(parents=True)
        try:
            for key, content in files.items():
                (draft / key).write_bytes(content)
            _flush([*(draft / key for key in files), draft])
            _rename_if_free(draft, self._root)
            _flush([self._root.parent])
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def write(self, files: Iterable[tuple[str, bytes]]) -> None:
        moves: dict[Path, Path] = {}
        try:
            for key, content in files:
                staged = self._staging / str(len(moves))
                moves[staged] = self._root / key
                staged.write_bytes(content)
            folders = {target.parent for target in moves.values()}
            with ThreadPoolExecutor(FLUSHES_AT_ONCE) as pool:
                _flush(moves, pool.map)
                for folder in folders:
                    folder.mkdir(exist_ok=True)
                list(pool.map(Path.replace, moves, moves.values()))
                _flush(folders | {self._root}, pool.map)
        except OSError:
            if not _looked_up(self._staging.stat):
                raise LockLostError(self.location) from None
            for staged in moves:
                staged.unlink(missing_ok=True)
            raise

    def claim(self, record: bytes) -> bool:
        draft = self._root / f"{LOCK}-{self._token}"
        draft.mkdir()
        try:
            (draft / self._token).mkdir()
            (draft / self._token / RECORD).write_bytes(record)
            claimed = _rename_if_free(draft, self._root / LOCK)
        except OSError as error:
            if error.errno not in GONE:
                raise
            # A rival won and cleared our draft away, unless NFS repeated a rename that had succeeded.
            claimed = bool(_looked_up(self._staging.stat))
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        if claimed:
            for abandoned in self._root.glob(f"{LOCK}-*"):
                shutil.rmtree(abandoned, ignore_errors=True)
        return claimed

    def holder(self) -> bytes | None:
        return next((self._record_in(folder) for folder in self._lock_folders()), None)

    def renew(self, record: bytes) -> None:
        draft = self._staging / f"{RECORD}.new"
        draft.write_bytes(record)
        draft.replace(self._staging / RECORD)

    def evict(self, record: bytes) -> None:
        for folder in self._lock_folders():
            if self._record_in(folder) == record:
                shutil.rmtree(folder, ignore_errors=True)

    def release(self) -> None:
        shutil.rmtree(self._staging, ignore_errors=True)
        with suppress(OSError):  # not empty: the next writer has it
            (self._root / LOCK).rmdir()

    def children(self, pattern: str) -> list[str]:
        return [name for name in _looked_up(partial(os.listdir, self._root)) or [] if re.fullmatch(pattern, name)]

    def destroy(self, last: str) -> None:
        # Moved into the lock's folder, so that this too stops once the lock is evicted.
        for entry in sorted(self._root.iterdir(), key=lambda entry: entry.name == last):
            if entry.name.partition("-")[0] != LOCK:
                entry.rename(self._staging / f"deleted-{entry.name}")
        self.release()
        with suppress(OSError):  # not empty: the next writer has it
            self._root.rmdir()

    def _lock_folders(self) -> list[Path]:
        return _looked_up(lambda: list((self._root / LOCK).iterdir())) or []

    def _record_in(self, folder: Path) -> bytes:
        return self.read(f"{LOCK}/{folder.name}/{RECORD}") or b""


def _looked_up(read: Callable[[], Found]) -> Found | None:
    """What `read` finds at its path, or None if nothing is there.

    On NFS a file that a commit replaces goes stale, even in the middle of a read. Its path then leads to the new one.
    """
    waits = iter(STALE_WAITS)
    while True:
        try:
            return read()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            if error.errno != errno.ESTALE or (wait := next(waits, None)) is None:
                raise
            time.sleep(wait)


def _rename_if_free(source: Path, target: Path) -> bool:
    try:
        source.rename(target)
    except OSError as error:
        if error.errno in OCCUPIED:
            return False
        raise
    return True


def _flush(paths: Collection[Path], for_each: Callable[..., Iterable[None]] = map) -> None:
    """Return once these files or folders would outlast a power cut."""
    list(for_each(partial(_call_on_descriptor, os.fsync), paths))
    if sys.platform == "darwin" and paths:
        import fcntl

        # There, fsync leaves the data in the drive's cache. This empties the whole of it, so once is enough.
        _call_on_descriptor(lambda descriptor: fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC), next(iter(paths)))


def _call_on_descriptor(flush: Callable[[int], object], path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        flush(descriptor)
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise
    finally:
        os.close(descriptor)
