"""The look that every figure shares."""

import io
import re
import textwrap
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogFormatterSciNotation, LogLocator, NullFormatter
from numpy.typing import NDArray

# Okabe and Ito's palette, which people with any common colour blindness can tell apart.
BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9"
COLOURS = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY)
MARKERS = ("o", "s", "^", "D", "v", "P")
COLOUR_MAP = "viridis"

KERNEL_NAMES = {"ck": "CK", "ntk": "NTK", "surrogate": "NTK surrogate"}
DISTANCE_NAMES = {"w1": "W₁ / mean", "ks": "KS distance"}
FORMATS = ("png", "pdf", "svg")

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "figure.titlesize": 9,
    "legend.fontsize": 8,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "savefig.dpi": 150,
    "text.usetex": False,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "svg.hashsalt": "kernel-spectra",  # the same store gives the same bytes
}
CHARACTERS_PER_INCH = 14


class Plot(NamedTuple):
    """A figure, the stem of its file name, and a caption in plain text."""

    name: str
    caption: str
    figure: Figure


def literal(text: str, inches: float = 100.0) -> str:
    """Text that may come from a user, wrapped to a width and safe from matplotlib's math mode."""
    lines = [part for line in text.splitlines() for part in _wrap(line, int(inches * CHARACTERS_PER_INCH))]
    return "\n".join(lines).replace("$", r"\$")


def _wrap(line: str, width: int) -> list[str]:
    """Break between the items of a list of "name = value", and inside only an item that is too long for a line."""
    lines: list[str] = []
    for item in re.split(r"(?<=,) ", line):
        if lines and len(lines[-1]) + len(item) < width:
            lines[-1] += f" {item}"
        else:
            lines += textwrap.wrap(item, width, break_on_hyphens=False)
    return lines


def panels(
    rows: int, columns: int, title: str, size: tuple[float, float] = (3.2, 2.3), **shared: Any
) -> tuple[Figure, NDArray[Any]]:
    """A titled figure and its rows × columns array of axes, each `size` inches."""
    width = max(columns * size[0], 5.0)
    heading = literal(title, width - 0.3)
    height = rows * size[1] + 0.5 + 0.2 * heading.count("\n")
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(heading)
    return figure, np.asarray(figure.subplots(rows, columns, squeeze=False, **shared))


def wrapped_panels(count: int, per_row: int, title: str, **options: Any) -> tuple[Figure, list[Axes]]:
    """`count` panels in reading order, in rows of nearly equal length."""
    rows = -(-count // per_row)
    figure, axes = panels(rows, -(-count // rows), title, **options)
    for spare in axes.ravel()[count:]:
        spare.remove()
    return figure, list(axes.ravel()[:count])


def name_line(axes: Axes, text: str) -> None:
    """Name a line of panels, to the left of its first."""
    if text:
        place: dict[str, Any] = {
            "xycoords": (axes.yaxis.label, "axes fraction"),
            "xytext": (-6, 0),
            "textcoords": "offset points",
        }
        name = literal(text, 2.3)
        axes.annotate(name, (0, 0.5), rotation=90, ha="right", va="center", ma="center", fontsize=8, **place)


def shared_legend(figure: Figure, columns: int = 5) -> None:
    """One legend under the panels, with each label once."""
    entries = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if entries:
        figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=columns)


def plain_log_ticks(axis: matplotlib.axis.Axis) -> None:
    """Label a log axis with ordinary numbers where they are short, and between the decades too when it spans few."""
    low, high = sorted(axis.get_view_interval())
    decades = np.log10(high / low)
    steps = (1.0,) if decades > 3 else (1.0, 3.0) if decades > 2 else (1.0, 2.0, 5.0)
    axis.set_major_locator(LogLocator(subs=steps, numticks=7))
    plain = low > 1e-4 and high < 1e5
    axis.set_major_formatter(
        FuncFormatter(lambda value, _: f"{value:g}")
        if plain
        else LogFormatterSciNotation(minor_thresholds=(np.inf, np.inf))
    )
    axis.set_minor_formatter(NullFormatter())


def render(figure: Figure, file_format: str) -> bytes:
    """The figure as a PNG, PDF or SVG file, with no date in it."""
    undated: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
    file = io.BytesIO()
    with matplotlib.rc_context(STYLE):
        figure.savefig(file, format=file_format, metadata=undated.get(file_format))
    return file.getvalue()
