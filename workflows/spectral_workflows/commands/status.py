"""Show a store's cells done, failed and still to do, and its runs."""

import argparse
import json
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE", help="a folder, or s3://bucket/prefix")
    parser.add_argument(
        "--format", choices=("table", "json"), default="table", help="json has every run's full provenance"
    )


def main(args: argparse.Namespace) -> int:
    from spectral_workflows.store.snapshot import Snapshot
    from spectral_workflows.store.status import store_status, write_status

    status = store_status(Snapshot.open(args.store))
    if args.format == "json":
        print(json.dumps(status, indent=2))
    else:
        write_status(status, sys.stdout)
    return 0
