"""kernel-spectra verify: check every chunk of a store, and salvage what is intact."""

import argparse
import shlex

from spectral_workflows.errors import UsageError

SHOWN_PROBLEMS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE", help="a folder, or s3://bucket/prefix; it is not changed")
    parser.add_argument("--salvage", metavar="NEW_STORE", help="copy every intact row into this new store")


def main(args: argparse.Namespace) -> int:
    from spectral_workflows.store.merge import merge_snapshots
    from spectral_workflows.store.salvage import Salvage
    from spectral_workflows.store.snapshot import Snapshot

    try:
        occupied = args.salvage is not None and Snapshot.find(args.salvage) is not None
    except UsageError:
        occupied = True
    if occupied:
        raise UsageError(f"--salvage {args.salvage} exists already; give a new name")
    store = Salvage.open(args.store)
    for problem in store.problems[:SHOWN_PROBLEMS]:
        print(f"damaged: {problem}")
    if len(store.problems) > SHOWN_PROBLEMS:
        print(f"and {len(store.problems) - SHOWN_PROBLEMS:,} more")
    state = f"{len(store.current):,} rows are intact, and {store.rows_lost:,} are lost"
    print(f"{args.store}: {state if store.problems else f'no damage in {len(store.current):,} rows'}")
    if args.salvage is not None:
        merged = merge_snapshots([store], args.salvage)
        print(f"{args.salvage}: {merged.added:,} rows salvaged; a run into it computes only what was lost")
    elif store.problems:
        print(f"To keep what is intact: kernel-spectra verify {shlex.quote(args.store)} --salvage NEW_STORE")
        return 1
    return 0
