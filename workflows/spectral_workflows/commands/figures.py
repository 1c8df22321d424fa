"""kernel-spectra figures: draw figures from a store."""

import argparse
from pathlib import Path

from spectral_workflows.commands.look import SCALES, add_look, read_look
from spectral_workflows.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE", help="a folder, or s3://bucket/prefix")
    parser.add_argument("filters", nargs="*", metavar="FILTER", help="such as activation=tanh or 'n>=200'")
    parser.add_argument("--out", type=Path, default=Path("figures"), metavar="DIR", help="default: figures")
    parser.add_argument("--format", default="png", metavar="LIST", help="any of png,pdf,svg,pgf; default: png")
    parser.add_argument("--only", metavar="LIST", help="kinds of figure, such as spectra,convergence; default: all")
    parser.add_argument("--value", metavar="COLUMN", help="the number that the heat map shows")
    parser.add_argument("--axes", metavar="X,Y[,PANELS]", help="the heat map's parameters")
    parser.add_argument("--scale", choices=SCALES, default="auto", help="of eigenvalue axes and heat map colours")
    add_look(parser)


def main(args: argparse.Namespace) -> int:
    from spectral_workflows.analysis.filters import parse_filters
    from spectral_workflows.analysis.reader import open_store
    from spectral_workflows.figures import KINDS, Options, write_figures
    from spectral_workflows.figures.output import FORMATS

    formats, kinds = _names(args.format), _names(args.only)
    for flag, names, allowed in (("--format", formats or [""], FORMATS), ("--only", kinds, KINDS)):
        for name in names:
            if name not in allowed:
                raise UsageError(f"{flag} {name!r} is unknown; choose from {', '.join(allowed)}")
    if (args.value or args.axes) and not kinds:
        kinds = ("heatmap",)
    options = Options(args.value, _names(args.axes), args.scale, read_look(args))

    store, filters = open_store(args.store), parse_filters(args.filters)
    if failed := store.rows(filters).query("status == 'failed'")["key"].nunique():
        print(f"Failed cells are left out: {failed}. `kernel-spectra status` gives their errors.")
    drawn = False
    for paths, caption in write_figures(store, args.out.expanduser(), formats, filters, kinds, options):
        print(*paths, f"  {caption}", sep="\n")
        drawn = True
    if not drawn:
        matching = f" that match {' '.join(args.filters)}" if args.filters else ""
        needs = "; it needs two values of n with all else equal"
        raise UsageError(
            f"{args.store} has no finished rows{matching} for {', '.join(kinds) or 'any figure'}"
            + needs * (kinds == ("convergence",))
        )
    return 0


def _names(text: str | None) -> tuple[str, ...]:
    return tuple(name.strip() for name in (text or "").split(",") if name.strip())
