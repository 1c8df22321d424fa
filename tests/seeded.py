"""The weights that `simulate` draws from a seed with the explicit sampler."""

import numpy as np

from spectral_core.simulation import plain
from spectral_core.simulation.gaussian import Draw, GaussianMatrix

SEED = 7


def gaussian(layer, draw, rows, columns):
    return GaussianMatrix(np.random.SeedSequence(SEED), (layer, draw), columns, float).draw(slice(0, rows))


def seeded_weights(network, d0):
    sizes = [d0, *network.widths]
    hidden = [
        (gaussian(index, Draw.WEIGHTS, width, sizes[index - 1]), gaussian(index, Draw.BIASES, width, 1))
        for index, width in enumerate(network.widths, start=1)
    ]
    return plain.Weights(hidden, gaussian(len(sizes), Draw.WEIGHTS, sizes[-1], network.outputs).T)
