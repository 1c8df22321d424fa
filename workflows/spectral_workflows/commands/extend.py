"""kernel-spectra extend: a store's last sweep again, with changes."""

import argparse
import json
import os
import re
import shlex
import sys
from collections.abc import Sequence
from typing import Any

from spectral_workflows.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE", help="a folder, or s3://bucket/prefix")
    parser.add_argument("overrides", nargs="*", metavar="OVERRIDE", help="as for run, such as 'grid.seed=range(10)'")
    parser.add_argument("--config-dir", metavar="DIR", help="default: that of the last sweep")
    parser.add_argument("--cfg", action="store_true", help="print the config and stop")


def main(args: argparse.Namespace) -> int:
    from spectral_workflows.analysis.reader import Store
    from spectral_workflows.driver.stored_runs import config_of, folder_of
    from spectral_workflows.driver.sweep import run_config
    from spectral_workflows.store.provenance import REDACTED
    from spectral_workflows.store.snapshot import Snapshot

    store = Store(Snapshot.open(args.store))  # The run itself warns of shards that are not merged.
    if not (sweeps := [record for record in store.runs.values() if "config" in record]):
        raise UsageError(f"{args.store} has no sweep to extend")
    record = sweeps[-1] | {"config": sweeps[-1]["config"] | {"store": store.location}}
    config = config_of(record, args.overrides, args.config_dir)
    if args.cfg:
        print(config.to_yaml(), end="")
        return 0
    _refuse_array(record, args.overrides, args.config_dir)
    for name, value in config.values.items():
        if REDACTED in json.dumps(value):
            raise UsageError(f"the store left a credential out of the sweep's {name} settings, so give those again")
    # What is typed here is looked for here.
    folder = (
        os.getcwd()
        if any(re.match(r"\+*grid\.input(\.path)?=", word) for word in args.overrides)
        else folder_of(record)
    )
    sys.path += [each for each in (folder_of(record), os.getcwd()) if each not in sys.path]
    return 1 if run_config(config, ["extend", *args.overrides], folder).failed else 0


def _refuse_array(record: dict[str, Any], overrides: Sequence[str], config_dir: str | None) -> None:
    """An array's `cluster` would now mean a driver with Dask jobs, which a site that wants arrays may forbid."""
    from spectral_workflows.clusters.settings import BATCH_SYSTEMS

    kind = record["config"]["cluster"]["kind"] if "shard" in record else None
    if kind not in BATCH_SYSTEMS or any(re.match(r"\+*cluster=", word) for word in overrides):
        return
    cure = "add your changes to each shard's command"
    if kind == "slurm":
        words = [word for word in record["overrides"] if not re.match(r"\+*shard=", word)]
        folder = config_dir or record["config_dir"]
        options = [f"--shards={record['shard'][1]}", *[f"--config-dir={folder}"] * bool(folder)]
        command = shlex.join(["kernel-spectra", "submit", *words, *overrides, *options])
        cure = f"run this in {record['directory']}: {command}"
    raise UsageError(
        "the store's last sweep was a job array, but extend would keep a driver running here. If you want that, name "
        f"a cluster, as with cluster={kind} or cluster=local. For another array, {cure}"
    )
