"""The predicted drift of the samples' norms, beside simulations and their distance from the limit law.

    uv run python benchmarks/stability.py cifar10-first4000.npz

300 CIFAR-10 images less 10 PCs; medians over 5 seeds.
"""

import sys

import harness
import numpy as np

import spectral_core as sc
from spectral_core.model.settings import build_network
from spectral_core.predictions.stability import norm_drift, norm_warning

N = 300
CASES = [
    *[("tanh", 40, 600), ("erf", 10, 600), ("elu", 10, 600), ("elu", 40, 600), ("softplus", 5, 600)],
    *[("relu", 3, 300), ("relu", 5, 600), ("relu", 10, 2400), ("relu", 10, 600), ("relu", 20, 600), ("relu", 40, 600)],
    *[("gelu", 3, 600), ("gelu", 5, 600), ("gelu", 10, 600), ("silu", 5, 600), ("silu", 10, 2400)],
]
# With a skip, then whether there is LayerNorm.
CASES += [("tanh", 40, 600, 0.5), ("relu", 5, 600, 0.5), ("relu", 15, 600, 0.5), ("relu", 15, 600, 0.9)]
CASES += [("relu", 40, 600, 0.9), ("relu", 40, 600, 0.9, True), ("gelu", 10, 600, 0, True)]


def unit_rows(x: np.ndarray) -> np.ndarray:
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def main(path: str) -> None:
    x = np.load(path)["x"][:N].reshape(N, -1).astype(float)
    x = unit_rows(x - x.mean(axis=1, keepdims=True))
    top = np.linalg.svd(x, full_matrices=False)[2][:10]
    x = unit_rows(x - x @ top.T @ top)
    inputs = sc.Empirical(np.linalg.eigvalsh(x @ x.T))
    print("| layers | depth | width | drift | simulated | CK: W1 | NTK: condition number over its limit | warned |")
    for name, depth, width, *rest in CASES:
        options = dict(zip(["skip", "layer_norm"], rest, strict=False))
        ck, ntk = (sc.limit_spectrum(kernel, inputs, [N / width] * depth, name, **options) for kernel in ("ck", "ntk"))
        found = []
        for seed in range(5):
            run = sc.simulate(x, [width] * depth, name, seed, kernels=["ck", "ntk"], **options)
            values, drift = run.eigenvalues("ntk"), np.sqrt(np.mean(np.log(run.matrix("ck").diagonal()) ** 2))
            w1 = sc.wasserstein_distance(ck, run.eigenvalues("ck"))
            found.append((drift, w1, values[-1] / values[0] / ntk.condition_number))
        network = build_network(name, widths=[width] * depth, **options)
        numbers = " | ".join(f"{value:.3g}" for value in (norm_drift(network)[0], *np.median(found, axis=0)))
        layers = ", ".join([name, *(f"{key}={value}" for key, value in options.items() if value)])
        print(f"| {layers} | {depth} | {width} | {numbers} | {'yes' if norm_warning(network) else 'no'} |", flush=True)


if __name__ == "__main__":
    harness.start()
    main(sys.argv[1])
