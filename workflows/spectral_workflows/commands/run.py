"""kernel-spectra run"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    from spectral_workflows.grid.axes import AXES

    parser.epilog = "axes:\n" + "\n".join(f"  grid.{name:<22}{axis.description}" for name, axis in AXES.items())
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="OVERRIDE",
        help="a setting, such as sweep=convergence, store=out.zarr, grid.depth=2,4 or 'grid.seed=range(3)'",
    )
    parser.add_argument("--config-dir", metavar="DIR", help="a folder with your own sweep/, input/ or cluster/ files")
    parser.add_argument("--cfg", action="store_true", help="print the config and stop")


def main(args: argparse.Namespace) -> int:
    if args.cfg:
        from spectral_workflows.config.compose import compose_config

        overrides = [word for word in args.overrides if word != "job"]  # Hydra's own spelling is `--cfg job`.
        print(compose_config(overrides, args.config_dir).to_yaml(), end="")
        return 0

    from spectral_workflows.driver.sweep import run_sweep

    return 1 if run_sweep(args.overrides, config_dir=args.config_dir).failed else 0
