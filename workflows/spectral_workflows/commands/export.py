"""kernel-spectra export: write a store's rows, with their arrays, as a file that pandas opens."""

import argparse
from importlib.util import find_spec
from pathlib import Path

from spectral_workflows.commands.query import column_names
from spectral_workflows.errors import UsageError
from spectral_workflows.files import replacing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE", help="a folder, or s3://bucket/prefix")
    parser.add_argument("filters", nargs="*", metavar="FILTER", help="as for query, such as kernel=ntk or 'n>=200'")
    parser.add_argument(
        "--columns", type=column_names, metavar="A,B", help="only these results and arrays, beside the parameters"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="a name that ends in .parquet")


def main(args: argparse.Namespace) -> int:
    out = args.out.expanduser()
    if out.suffix.lower() != ".parquet":
        raise UsageError(f"--out {out}: give a name that ends in .parquet; for CSV or JSON, use query --format")
    if not find_spec("pyarrow"):
        raise UsageError("export needs pyarrow: install the extra kernel-spectra[formats]")

    from spectral_workflows.analysis.export import export_rows, is_export
    from spectral_workflows.analysis.reader import open_store

    # A slip of the shell's completion must not overwrite a data file.
    if out.exists() and not is_export(out):
        raise UsageError(f"--out {out} exists and is not an export; give another name")
    store = open_store(args.store)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with replacing(out) as draft:
            rows = export_rows(store, args.filters, None if args.columns == ["all"] else args.columns, draft)
    except OSError as error:
        raise UsageError(f"can't write the export to {out}: {error.strerror or error}") from None
    print(f"{out}: {rows:,} rows")
    return 0
