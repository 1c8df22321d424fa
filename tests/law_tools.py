"""Laws for any b², and routes to their values that share no code with the solver."""

import numpy as np

import spectral_core as sc


def activation_with(b2):
    """√b²·ξ + √(1 - b²)·He₂(ξ)/√2, which is centred and scaled already."""
    b, rest = np.sqrt(b2), np.sqrt((1 - b2) / 2)
    return sc.Activation(lambda x: b * x + rest * (x * x - 1), lambda x: b + 2 * rest * x, name=f"b2={b2}")


def mp_law(gamma):
    return sc.limit_spectrum("ck", sc.MarchenkoPastur(gamma), [1.0], "identity", layer=0)


def gaussian_samples(n, d, seed):
    return np.random.default_rng(seed).normal(size=(n, d)) / np.sqrt(d)


def integrate(law, f=np.ones_like):
    """∫ f dμ from the pdf and the atoms alone, on panels that halve towards each edge."""
    nodes, weights = np.polynomial.legendre.leggauss(24)
    total = sum(mass * f(np.float64(place)) for place, mass in law.atoms)
    for low, high in law.support:
        # Only at 0 are floats dense enough to follow a hard edge all the way.
        near = [2.0 ** -np.arange(300 if edge == 0 else 40, 6, -1) for edge in (low, high)]
        inner = np.linspace(0, 1, 257)[3:-3]
        breaks = np.concatenate([low + (high - low) * np.append(near[0], inner), high - (high - low) * near[1][::-1]])
        half = np.diff(breaks)[:, None] / 2
        x = breaks[:-1, None] + half * (1 + nodes)
        total += (half * weights * law.pdf(x) * f(x)).sum()
    return total
