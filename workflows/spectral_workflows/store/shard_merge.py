"""Moving the shards' rows into their store. A kill at any moment leaves each row in one of the two, or in both."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from spectral_workflows.errors import UsageError
from spectral_workflows.store.layout import Layout
from spectral_workflows.store.location import Location, open_storage
from spectral_workflows.store.lock import hold_lock
from spectral_workflows.store.merge import Merged, merge_stores
from spectral_workflows.store.metadata import BACKUP, CONSOLIDATED, read_layout
from spectral_workflows.store.shards import despite_merges
from spectral_workflows.store.storage.base import Storage, reporting

# The lock of a shard that died on another node takes a whole lease to expire, so many are waited for together.
_DELETED_AT_ONCE = 32


@dataclass(frozen=True)
class MergedShards:
    rows: Merged
    #: Why each shard's store that is still there was not deleted.
    kept: tuple[str, ...]


def merge_shards(store: Location) -> MergedShards | None:
    """Merge all that the shards have committed, and delete the stores of those that have ended. None if none exist."""
    return despite_merges(store, lambda shards: _merge(shards, store) if shards else None)


def _merge(shards: list[str], store: Location) -> MergedShards:
    # Read before the merge reads them, so that a store which is still the same afterwards was merged whole.
    commits = [last_commit(open_storage(shard)) for shard in shards]
    sources = [shard for shard, commit in zip(shards, commits, strict=True) if commit]
    rows = merge_stores(sources, store, of_shards=True) if sources else Merged(0, 0, 0)
    if rows.left_behind:
        return MergedShards(rows, ("the shards hold variables that can't be merged",))
    with ThreadPoolExecutor(_DELETED_AT_ONCE) as pool:
        kept = tuple(filter(None, pool.map(delete_if_unchanged, shards, commits)))
    return MergedShards(rows, kept)


def last_commit(storage: Storage) -> str | None:
    layout = read_layout(storage)
    return hashlib.sha256(layout.consolidated()).hexdigest() if layout else None


def delete_if_unchanged(shard: str, commit: str | None) -> str | None:
    """Delete a shard's store if nothing writes to it and `commit` is still its last. Otherwise return the reason."""
    storage = open_storage(shard)
    try:
        with hold_lock(storage, "merge"), reporting("delete", storage):
            if last_commit(storage) != commit:
                return f"{shard} has changed since it was read"
            # One commit empties it, so that no reader or writer finds rows whose chunks are gone.
            if commit:
                for key in (BACKUP, CONSOLIDATED):
                    storage.write([(key, Layout.empty().consolidated())])
            storage.destroy(last=CONSOLIDATED)
    except UsageError as error:
        return str(error)
    with suppress(OSError):  # Other shards are left, or it is a prefix in S3.
        os.rmdir(os.path.dirname(shard))
    return None
