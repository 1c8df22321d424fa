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
    """∫ f dμ from the pdf and the atoms alone, on panels that halve towards each edge and wherever the pdf is rough."""
    nodes, weights = np.polynomial.legendre.leggauss(16)

    def panels(low, high):
        half = (high - low)[:, None] / 2
        x = low[:, None] + half * (1 + nodes)
        mass = half * weights * law.pdf(x)
        return mass.sum(axis=1), (mass * f(x)).sum(axis=1)

    total = sum(mass * f(np.float64(place)) for place, mass in law.atoms)
    for start, end in law.support:
        # Only at 0 are floats dense enough to follow a hard edge all the way.
        near = [2.0 ** -np.arange(300 if edge == 0 else 40, 1, -1) for edge in (start, end)]
        breaks = np.concatenate([start + (end - start) * near[0], end - (end - start) * near[1][::-1]])
        low, high = breaks[:-1], breaks[1:]
        while len(low):
            middle = (low + high) / 2
            whole, left, right = panels(low, high), panels(low, middle), panels(middle, high)
            rough = np.abs(whole[0] - left[0] - right[0]) > 1e-11
            total += (left[1] + right[1])[~rough].sum()
            low, high = np.append(low[rough], middle[rough]), np.append(middle[rough], high[rough])
    return total
