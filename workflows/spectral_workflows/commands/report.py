"""kernel-spectra report: write a store as one HTML page."""

import argparse
from pathlib import Path

from spectral_workflows.errors import UsageError
from spectral_workflows.files import replace_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("filters", nargs="*", metavar="FILTER", help="such as activation=tanh or 'n>=200'")
    parser.add_argument("--out", type=Path, default=Path("report.html"), metavar="FILE", help="default: report.html")


def main(args: argparse.Namespace) -> int:
    from spectral_workflows.analysis.filters import parse_filters
    from spectral_workflows.analysis.reader import open_store
    from spectral_workflows.report import render_report

    out = args.out.expanduser()
    # A slip of the shell's completion must not overwrite a data file, or a part of the store.
    if out.is_dir() or (out.is_file() and out.suffix.lower() not in (".html", ".htm")):
        raise UsageError(f"--out {out} exists and is not an HTML file; give a name such as report.html")
    page = render_report(open_store(args.store), parse_filters(args.filters))
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        replace_file(out, page.encode(errors="replace"))
    except OSError as error:
        raise UsageError(f"can't write the report to {out}: {error.strerror}") from None
    print(out)
    return 0
