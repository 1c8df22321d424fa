"""Figures drawn from a store and nothing else."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from spectral_workflows.analysis.filters import Filters, parse_filters
from spectral_workflows.analysis.reader import Store
from spectral_workflows.analysis.summary import stale_warning
from spectral_workflows.errors import UsageError
from spectral_workflows.figures import (
    conditioning,
    convergence,
    heatmap,
    images,
    inner_products,
    layers,
    learning,
    outliers,
    regression,
    skips,
    spectra,
    training,
)
from spectral_workflows.figures.selection import Selection, read_rows
from spectral_workflows.figures.style import STYLE, Plot, render
from spectral_workflows.figures.view import Options, View, with_short_inputs, without_repeated_laws
from spectral_workflows.files import replace_file

__all__ = ["KINDS", "Options", "build_figures", "draw_figures", "render"]

# Each kind yields the figures that the rows allow, or none. The most particular comes first, as the headline.
KINDS: dict[str, Callable[[View], Iterator[Plot]]] = {
    "inner-products": inner_products.inner_products,
    "images": images.images,
    "training": training.training,
    "test-error": learning.learning,
    "outliers": outliers.outliers,
    "regression": regression.regression,
    "skips": skips.skips,
    "spectra": spectra.spectra,
    "layers": layers.layers,
    "convergence": convergence.convergence,
    "heatmap": heatmap.heatmap,
    "conditioning": conditioning.conditioning,
}


def build_figures(
    store: Store,
    filters: Filters = (),
    kinds: Sequence[str] = (),
    options: Options | None = None,
    selection: Selection | None = None,
) -> Iterator[Plot]:
    """Each figure of the given kinds (by default all) that the filtered rows allow, as (name, caption, figure)."""
    rows = read_rows(store, selection.numbers) if selection else store.rows(filters)
    rows = without_repeated_laws(with_short_inputs(rows[rows["status"] == "ok"]))
    view = View(store, rows, options or Options(), parse_filters(filters))
    if view.rows.empty:
        return
    stale = stale_warning(rows, store.parameters)
    for kind in kinds or KINDS:
        with matplotlib.rc_context(STYLE):
            plots = [_flagged(plot, stale) if stale else plot for plot in KINDS[kind](view)]
        yield from plots


def _flagged(plot: Plot, warning: str) -> Plot:
    """The title carries the warning too, because a picture travels without its caption."""
    plot.figure.suptitle(f"{plot.figure.get_suptitle()}\nWarning: the store mixes old and new data or code")
    return plot._replace(caption=f"{plot.caption} Warning: {warning}.")


def draw_figures(
    store: Store,
    out_dir: str | Path,
    formats: Sequence[str] = ("png",),
    filters: Filters = (),
    kinds: Sequence[str] = (),
    options: Options | None = None,
    selection: Selection | None = None,
) -> list[Path]:
    """Write those figures into a folder, and return their paths."""
    paths = []
    for name, _, figure in build_figures(store, filters, kinds, options, selection):
        paths += save(name, figure, Path(out_dir), formats)
    return paths


def save(name: str, figure: Figure, folder: Path, formats: Sequence[str]) -> list[Path]:
    """Write one figure in each format."""
    paths = [folder / f"{name}.{file_format}" for file_format in formats]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, file_format in zip(paths, formats, strict=True):
            replace_file(path, render(figure, file_format))
    except OSError as error:
        raise UsageError(f"can't write figures to {folder}: {error.strerror}") from error
    return paths
