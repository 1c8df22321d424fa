"""Further results on a cell's input, stored on request: appendix J.1's inner products and J.3's images."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from spectral_workflows.inputs import Dataset, Samples

NAMES = ("inner_products", "images")

Floats = NDArray[np.float64]
Results = tuple[dict[str, str | int | float], dict[str, Floats]]

FINE_BINS = 2**17  # over all possible values, so the quantiles are right to 2e-5 for samples of norm 1
STORED_BINS = 120
BLOCK_ROWS = 512
MOST_IMAGES = 10


def input_extras(names: Sequence[str], samples: "Samples", dataset: "Dataset | None") -> Results:
    """The columns and arrays of the named extras. An input that holds no images gives none."""
    columns, arrays = inner_products(samples.x) if "inner_products" in names and len(samples.x) > 1 else ({}, {})
    if "images" in names and dataset is not None and samples.image_shape:
        more_columns, more_arrays = example_images(samples, dataset)
        columns, arrays = columns | more_columns, arrays | more_arrays
    return columns, arrays


def inner_products(x: Floats) -> Results:
    """A histogram of x_αᵀx_β over α < β and its central 99%, without an n × n matrix."""
    reach = float(np.max(np.einsum("ij,ij->i", x, x))) * (1 + 1e-6)  # Cauchy-Schwarz, and room for rounding
    edges, counts = np.linspace(-reach, reach, FINE_BINS + 1), np.zeros(FINE_BINS)
    for start in range(0, len(x), BLOCK_ROWS):
        block = x[start : start + BLOCK_ROWS] @ x[start:].T
        values = block[np.triu(np.ones(block.shape, dtype=bool), k=1)].astype(float)
        counts += np.histogram(values, FINE_BINS, (-reach, reach))[0]
    pairs = counts.sum()
    low, high = edges[np.searchsorted(np.cumsum(counts), [0.005 * pairs, 0.995 * pairs])] + reach / FINE_BINS
    occupied = np.flatnonzero(counts)
    first, end = occupied[0], occupied[-1] + 1
    starts = np.arange(first, end, -(-(end - first) // STORED_BINS))
    columns: dict[str, str | int | float] = {
        "inner_product_low": float(low),
        "inner_product_high": float(high),
    }
    coarse = np.add.reduceat(counts[:end], starts)
    return columns, {"inner_product_edges": edges[np.append(starts, end)], "inner_product_counts": coarse}


def example_images(samples: "Samples", dataset: "Dataset") -> Results:
    """The first sample of each class, or the first few samples, as read from the file and as prepared."""
    arrays: dict[str, Floats] = {}
    if samples.labels is None:
        chosen = np.arange(min(MOST_IMAGES, len(samples.x)))
    else:
        classes, chosen = (part[:MOST_IMAGES] for part in np.unique(samples.labels, return_index=True))
        arrays["image_labels"] = (classes if classes.dtype.kind in "biuf" else np.arange(classes.size)).astype(float)
    arrays["image_shape"] = np.array(samples.image_shape, dtype=float)
    arrays["images_original"] = np.asarray(dataset.x[samples.rows[chosen]], dtype=float).ravel()
    arrays["images_prepared"] = samples.x[chosen].astype(float).ravel()
    return {"example_images": chosen.size}, arrays
