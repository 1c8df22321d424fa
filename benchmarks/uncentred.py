"""What an uncentred law of depth 5 costs, with its support and 1000 cdf points, against the centred one.

uv run python benchmarks/uncentred.py
"""

import time
from typing import Any

import numpy as np

import spectral_core as sc

INPUTS, GAMMAS, REPEATS = sc.MarchenkoPastur(3), [0.5] * 5, 15
TARGETS = {"ck": 10, "ntk": 100}
NETWORKS = [("relu", 2**0.5, 0.0), ("relu", 2**0.5, 0.1), ("gelu", 2**0.5, 0.1), ("tanh", 1.5, 0.6)]


def seconds(kernel: str, activation: str, **settings: Any) -> float:
    """The processor's time for a new law, its support, and the cdf across that, up to ten times the mean."""
    start = time.process_time()
    law = sc.limit_spectrum(kernel, INPUTS, GAMMAS, activation, **settings)
    (low, _), (_, high) = law.support[0], law.support[-1]
    law.cdf(np.linspace(low, min(high, 10 * law.mean()), 1000))
    return time.process_time() - start


def main() -> None:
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
    main()
