"""What the speed benchmarks compare with: the paper's methods, coded directly, using nothing from the package."""

import cmath
from itertools import pairwise

import numpy as np

TOLERANCE = 1e-10  # The solver's stated accuracy.
SWEEPS_BEFORE_RESTART = 20_000


def input_trace(z, w, gamma):
    """Equation (11) for a Marchenko-Pastur input: ∫ (w₋₁ + w₀x) / (z₋₁ + z₀x) dμ₀(x)."""
    pole = -z[0] / z[1]
    # This product of roots is cut along the support alone, and grows like the pole.
    root = cmath.sqrt(pole - (1 - gamma**0.5) ** 2) * cmath.sqrt(pole - (1 + gamma**0.5) ** 2)
    return (w[1] + (w[0] + w[1] * pole) * 2 / (1 - gamma - pole - root)) / z[1]


def paper_iteration(points, coefficients, gammas, b2, gamma0):
    """m(z) by Appendix A, on Python numbers: for so few unknowns they are faster than `reference.appendix_a`'s arrays.

    Each point starts from a line through the last two solutions, and again at random if that finds no valid one.
    """
    rng, depth = np.random.default_rng(0), len(gammas)
    weights = [[1 - b2, *[0] * layer, b2] for layer in range(depth)]

    def arguments(point, s):
        """The z of each layer from L down to 0, by equation (14)."""
        layers = [[coefficients[0] - point, *coefficients[1:]]]
        for each in reversed(s):
            z = layers[-1][:-1]
            z[0] += (1 - b2) / each
            z[-1] += b2 / each
            layers.append(z)
        return layers

    def t(layers, w):
        """Equations (13) and (15), from the layer that w belongs to."""
        value = 0
        for z in layers[depth + 2 - len(w) : depth]:
            last = w[-1] / z[-1]
            value, w = value + last, [a - last * b for a, b in zip(w[:-1], z, strict=False)]
        return value + input_trace(layers[-1], w, gamma0)

    def fixed_point(point, s):
        """Of equation (12); None unless it settles in the upper half-plane."""
        for _ in range(SWEEPS_BEFORE_RESTART):
            layers, old = arguments(point, s), s
            s = [1 / layers[-2 - k][-1] + gammas[k] * t(layers, weights[k]) for k in range(depth)]
            if all(abs(a - b) < TOLERANCE * abs(b) for a, b in zip(old, s, strict=True)):
                return s if all(each.imag > 0 for each in s) else None
        return None

    solutions, m = [], []
    for point in points.tolist():
        s = len(solutions) > 1 and fixed_point(point, [2 * b - a for a, b in zip(*solutions[-2:], strict=True)])
        while not s:
            s = fixed_point(point, [complex(rng.normal(), rng.random()) for _ in gammas])
        solutions.append(s)
        m.append(t(arguments(point, s), [1, *[0] * (depth + 1)]))
    return np.array(m)


def explicit_network(x, widths, rng):
    """The eigenvalues of the CK and the NTK of a normalised arctan network on the rows of x, by (53) and (54)."""
    nodes, shares = np.polynomial.hermite_e.hermegauss(100)
    gain = np.average(np.arctan(nodes) ** 2, weights=shares) ** -0.5
    weights = [rng.standard_normal((width, below)) for below, width in pairwise([x.shape[1], *widths])]
    features, slopes = [x.T], []
    for w in weights:
        h, scale = w @ features[-1], gain / len(w) ** 0.5
        features.append(scale * np.arctan(h))
        slopes.append(scale / (1 + h * h))

    ck = features[-1].T @ features[-1]
    ntk, gradient = ck.copy(), rng.standard_normal((widths[-1], 1))
    for layer in reversed(range(len(widths))):
        signal = slopes[layer] * gradient
        ntk += (signal.T @ signal) * (features[layer].T @ features[layer])
        gradient = weights[layer].T @ signal if layer else None
    return np.linalg.eigvalsh(ck), np.linalg.eigvalsh(ntk)


def torch_func_network(x, widths, dtype):
    """The same eigenvalues as a PyTorch user would best get them: one `torch.func.grad` gives every layer's gradients.

    Contracting whole Jacobians, as PyTorch's NTK tutorial does, would hold n numbers for each weight: 130 GB at
    n = 1000 and width 2000.
    """
    import torch

    nodes, shares = np.polynomial.hermite_e.hermegauss(100)
    gain = float(np.average(np.arctan(nodes) ** 2, weights=shares) ** -0.5)
    x = torch.asarray(x, dtype=getattr(torch, dtype))
    *weights, readout = (torch.randn(b, a, dtype=x.dtype) for a, b in pairwise([x.shape[1], *widths, 1]))

    def total_output(nudges):
        """Samples don't interact, so its gradient in a layer's preactivations has each sample's own in its row."""
        features = [x]
        for w, nudge in zip(weights, nudges, strict=True):
            features.append(gain / len(w) ** 0.5 * torch.arctan(torch.addmm(nudge, features[-1], w.T)))
        return (features[-1] @ readout.T).sum(), features

    signals, features = torch.func.grad(total_output, has_aux=True)([x.new_zeros(len(x), width) for width in widths])
    ck = features[-1] @ features[-1].T
    ntk = sum(((s @ s.T) * (below @ below.T) for s, below in zip(signals, features, strict=False)), ck)
    return torch.linalg.eigvalsh(ck).numpy(), torch.linalg.eigvalsh(ntk).numpy()
