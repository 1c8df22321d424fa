"""What an uncentred law of depth 5 costs, with its support and 1000 cdf points, against the centred one; and how
fast the uncentred NTK's law approaches the simulated surrogate.

uv run python benchmarks/uncentred.py
"""

import time
from typing import Any

import harness
import numpy as np

import spectral_core as sc
from spectral_core.limit.engines import always_compile

INPUTS, GAMMAS, REPEATS = sc.MarchenkoPastur(3), [0.5] * 5, 15
TARGETS = {"ck": 10, "ntk": 100}
NETWORKS = [("relu", 2**0.5, 0.0), ("relu", 2**0.5, 0.1), ("gelu", 2**0.5, 0.1), ("tanh", 1.5, 0.6)]

SIZES, SEEDS, HE = (100, 200, 400, 800), 24, {"normalize": False, "weight_scale": 2**0.5}
SIMULATED = {
    "ReLU, σ_w = √2": ("relu", HE),
    "tanh, σ_w = 1.5, σ_b = 0.6": ("tanh", {"normalize": False, "weight_scale": 1.5, "bias_scale": 0.6}),
    "ReLU, σ_w = √2, σ_b = 0.6, LayerNorm": ("relu", HE | {"bias_scale": 0.6, "layer_norm": True}),
    "ReLU, σ_w = √2, LayerNorm, skip ½": ("relu", HE | {"layer_norm": True, "skip": 0.5}),
    "ReLU, PyTorch's default": ("relu", {"parametrisation": "pytorch"}),
}


def seconds(kernel: str, activation: str, **settings: Any) -> float:
    """The processor's time for a new law, its support, and the cdf across that, up to ten times the mean."""
    start = time.process_time()
    law = sc.limit_spectrum(kernel, INPUTS, GAMMAS, activation, **settings)
    (low, _), (_, high) = law.support[0], law.support[-1]
    law.cdf(np.linspace(low, min(high, 10 * law.mean()), 1000))
    return time.process_time() - start


def transform_error(activation: str, settings: dict[str, Any], n: int) -> tuple[float, float]:
    """The relative error of m at the worst of three points: of the mean over seeds, and one network's RMS."""
    law = sc.limit_spectrum("ntk", sc.MarchenkoPastur(2), [1] * 3, activation, n=n, **settings)
    z = law.ppf([0.2, 0.5, 0.8]) + 0.3j * (law.ppf(0.8) - law.ppf(0.2))
    errors = []
    for seed in range(SEEDS):
        x = np.random.default_rng([n, seed]).normal(size=(n, n // 2)) / (n // 2) ** 0.5
        run = sc.simulate(x, [n] * 3, activation, seed, kernels=["surrogate"], **settings)
        errors.append(np.mean(1 / (run.eigenvalues("surrogate")[:, None] - z), axis=0) / law.stieltjes(z) - 1)
    return float(np.abs(np.mean(errors, axis=0)).max()), float(np.sqrt(np.mean(np.abs(errors) ** 2, axis=0)).max())


def print_errors() -> None:
    print("| network |", " | ".join(f"n = {n}" for n in SIZES), "|\n|---" + "|---" * len(SIZES) + "|")
    for name, (activation, settings) in SIMULATED.items():
        pairs = (transform_error(activation, settings, n) for n in SIZES)
        print(f"| {name} |", " | ".join(f"{mean:.1%} ({single:.1%})" for mean, single in pairs), "|", flush=True)


def print_times() -> None:
    print("| kernel | activation, σ_w, σ_b | centred | uncentred | ratio | target |\n|---|---|---|---|---|---|")
    for kernel, target in TARGETS.items():
        for activation, weight, bias in NETWORKS:
            # Each repeat has its own weight scale, so that it finds nothing cached.
            scales = [{"weight_scale": weight + 1e-3 * repeat, "bias_scale": bias} for repeat in range(REPEATS)]
            pairs = [(seconds(kernel, activation), seconds(kernel, activation, normalize=False, **s)) for s in scales]
            centred, uncentred = 1e3 * np.median(pairs, axis=0)
            print(
                f"| {kernel.upper()} | {activation}, {weight:.3g}, {bias} | {centred:.1f} ms | {uncentred:.0f} ms |"
                f" {uncentred / centred:.1f} | {target} |"
            )


if __name__ == "__main__":
    harness.start()
    always_compile()
    print_times()
    print()
    print_errors()
