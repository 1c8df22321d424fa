"""Measures of a cell's input: appendix J.1's inner products and J.3's images."""

import numpy as np

from spectral_core.arrays import Floats
from spectral_workflows.inputs import Dataset, Samples
from spectral_workflows.measures.base import Measure, Results, on_input

FINE_BINS = 2**17  # over all possible values, so the quantiles are right to 2e-5 for samples of norm 1
STORED_BINS = 120
BLOCK_ROWS = 512
MOST_IMAGES = 10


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
    return {
        "inner_product_low": float(low),
        "inner_product_high": float(high),
        "inner_product_edges": edges[np.append(starts, end)],
        "inner_product_counts": np.add.reduceat(counts[:end], starts),
    }


def images(samples: Samples, dataset: Dataset) -> Results:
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
    return {"example_images": chosen.size, **arrays}


INNER_PRODUCTS = Measure(
    "inner_products",
    inner_products,
    {
        "inner_product_low": "0.5% of the samples' inner products lie below this",
        "inner_product_high": "0.5% of the samples' inner products lie above this",
        "inner_product_edges": "edges of a histogram of the samples' inner products",
        "inner_product_counts": "counts of that histogram",
    },
    on_input,
)
IMAGES = Measure(
    "images",
    images,
    {
        "example_images": "number of example images",
        "image_labels": "their classes",
        "image_shape": "their height, width and channels",
        "images_original": "their pixels as read, end to end",
        "images_prepared": "their pixels as prepared, end to end",
    },
    on_input,
)
