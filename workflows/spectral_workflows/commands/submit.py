"""kernel-spectra submit"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "cluster=slurm is implied, and its settings describe one shard's job. dry_run=true prints the scripts."
    )
    parser.add_argument(
        "overrides", nargs="*", metavar="OVERRIDE", help="as for run, such as sweep=convergence cluster.queue=compute"
    )
    parser.add_argument(
        "--shards", type=int, metavar="N", help="how many; default: cluster.jobs, which is the most that run at once"
    )
    parser.add_argument("--config-dir", metavar="DIR", help="a folder with your own sweep/, input/ or cluster/ files")


def main(args: argparse.Namespace) -> int:
    from spectral_workflows.submission.submit import submit_sweep

    submit_sweep(args.overrides, args.shards, args.config_dir)
    return 0
