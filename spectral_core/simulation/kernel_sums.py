"""Add up the NTK as a backward pass gives each T_ℓ = S_ℓᵀS_ℓ: equation (53) of Fan and Wang, and appendix H.2.

K = I_k ⊗ H_{L+1} + Σ_ℓ T_ℓ ⊙ H_ℓ        H_ℓ = weight_gain·G_{ℓ-1} + bias_gain
"""

from collections.abc import Iterator, Sequence

import numpy as np

from spectral_core.arrays import Matrix
from spectral_core.gram import Gram
from spectral_core.model.network import Affine, Network
from spectral_core.simulation.overflow import check_range


def tangent_kernel(network: Network, grams: Sequence[Gram], signals: Iterator[Matrix]) -> Gram:
    """The kn × kn NTK. `signals` gives T_L down to T₁, which are overwritten."""
    n, k = grams[0].order, network.outputs
    kernel = np.kron(np.eye(k, dtype=grams[0].data.dtype), _input_factor(network.readout, grams[-1]))
    for index in range(network.depth, 0, -1):
        t = next(signals)
        check_range(t.diagonal(), f"the gradient at layer {index}")
        by_output = t.reshape(k, n, k, n)
        by_output *= _input_factor(network.layers[index - 1].affine, grams[index - 1])[:, None, :]
        kernel += t
        del t, by_output  # Before the next layer's is formed.
    check_range(kernel.diagonal(), "the NTK")
    return Gram.of_matrix(kernel)


def _input_factor(affine: Affine, below: Gram) -> Matrix:
    """H."""
    factor = below.matrix(copy=False) * affine.weight_gain
    if affine.bias_gain:
        factor += affine.bias_gain
    return factor
