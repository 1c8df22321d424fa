"""Print a store's rows, their means over seeds, or their convergence rates."""

import argparse
import sys

from spectral_workflows.errors import UsageError

TABLE_LIMIT = 200


def _names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not all(names):
        raise argparse.ArgumentTypeError("give column names with commas between them")
    return names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE", help="a folder, or s3://bucket/prefix")
    parser.add_argument(
        "filters", metavar="FILTER", nargs="*", help="such as activation=tanh,relu 'n>=200' layer=last error~memory"
    )
    parser.add_argument("--columns", type=_names, metavar="A,B", help="columns to show (or all), to average or to fit")
    summary = parser.add_mutually_exclusive_group()
    summary.add_argument("--mean", action="store_true", help="mean and standard error over seeds")
    summary.add_argument("--rates", action="store_true", help="slope of log(mean over seeds) against log(n)")
    parser.add_argument("--group-by", type=_names, metavar="A,B", help="keep only these apart; implies --mean")
    parser.add_argument("--sort", type=_names, metavar="A,B", default=[], help="sort by these columns")
    parser.add_argument("--descending", action="store_true", help="sort from the largest down")
    parser.add_argument("--limit", type=int, metavar="N", help=f"print N rows, or 0 for all (a table: {TABLE_LIMIT})")
    parser.add_argument("--format", choices=("table", "csv", "json"), default="table")


def main(args: argparse.Namespace) -> int:
    from spectral_workflows.analysis.query import explain_no_rows, list_rows, summarise
    from spectral_workflows.analysis.reader import open_store
    from spectral_workflows.commands.output import WRITERS

    limit = args.limit if args.limit is not None else TABLE_LIMIT if args.format == "table" else 0
    if limit < 0:
        raise UsageError("--limit: give a number of rows, or 0 for all")
    if args.descending and not args.sort:
        raise UsageError("--descending needs --sort, such as --sort w1")
    store = open_store(args.store)
    if args.mean or args.rates or args.group_by:
        rows, remarks = summarise(store, args.filters, args.columns, args.group_by, rates=args.rates)
    else:
        rows, remarks = list_rows(store, args.filters, args.columns, args.sort), []
    if unknown := [name for name in args.sort if name not in rows]:
        raise UsageError(f"--sort: the result has no column {unknown[0]!r}; it has {', '.join(rows)}")
    if args.sort:
        rows = rows.sort_values(args.sort, ascending=not args.descending, kind="stable")
    if rows.empty:
        remarks.append(explain_no_rows(store, args.filters))
    if 0 < limit < len(rows):
        remarks.append(f"showing {limit} of {len(rows)} rows; --limit 0 shows all")
        rows = rows.head(limit)

    WRITERS[args.format](rows, sys.stdout)
    for remark in remarks:
        print(remark, file=sys.stderr)
    return 0
