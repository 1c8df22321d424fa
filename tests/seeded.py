"""The weights that `simulate` draws from a seed with the explicit sampler."""

from functools import partial

import numpy as np

from spectral_core.simulation import plain
from spectral_core.simulation.backends import open_backend
from spectral_core.simulation.gaussian import Draw

SEED = 7


def gaussian(layer, draw, rows, columns, backend="numpy"):
    matrix = open_backend(backend, np.dtype(float)).gaussians(np.random.SeedSequence(SEED), (layer, draw), columns)
    return matrix.draw(slice(0, rows))


def seeded_weights(network, d0, backend="numpy"):
    sizes, drawn = [d0, *network.widths], partial(gaussian, backend=backend)
    hidden = [
        (drawn(index, Draw.WEIGHTS, width, sizes[index - 1]), drawn(index, Draw.BIASES, width, 1))
        for index, width in enumerate(network.widths, start=1)
    ]
    return plain.Weights(hidden, drawn(len(sizes), Draw.WEIGHTS, sizes[-1], network.outputs).T)
