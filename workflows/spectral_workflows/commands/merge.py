"""Merge stores into a new or an existing one."""

import argparse
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", metavar="SOURCE", nargs="+", help="a store to read; it is not changed")
    parser.add_argument("--out", metavar="STORE", required=True, help="the store to create or to add to")


def main(args: argparse.Namespace) -> int:
    from spectral_workflows.store.merge import merge_stores

    merged = merge_stores(args.sources, args.out)
    print(f"{args.out}: {merged.added} rows added, {merged.skipped} skipped as duplicate or outdated")
    if merged.joined:
        print(f"{merged.joined} rows took measures or columns from another store's copy")
    if merged.conflicts:
        print(
            f"{merged.conflicts} cells were computed from different data, code or numerics; the latest run's rows count"
        )
    if merged.left_behind:
        print(f"warning: only columns are merged, so these are not: {', '.join(merged.left_behind)}", file=sys.stderr)
    return 0
