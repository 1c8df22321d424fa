"""Measures that come with the package. Each is a plain function, just as one of your own would be."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def effective_rank(eigenvalues: Floats) -> float | None:
    """The exponential of the entropy of the eigenvalues, taken as shares of their sum.

    >>> round(effective_rank(np.array([0.0, 2.0, 2.0, 2.0])), 9)
    3.0
    """
    positive = eigenvalues[eigenvalues > 0]
    if not positive.size:
        return None
    shares = positive / positive.sum()
    return float(np.exp(-shares @ np.log(shares)))


def alignment(matrix: Floats, y: Floats) -> float | None:
    """The kernel-target alignment: the cosine of the angle between the kernel and yyᵀ.

    >>> alignment(np.eye(4), np.array([1.0, -1.0, 1.0, -1.0]))
    0.5
    """
    if len(matrix) != len(y):  # The NTK of several outputs.
        return None
    kernel = matrix / np.abs(matrix).max()  # The squares of a deep NTK's entries would overflow.
    return float(y @ kernel @ y / (np.linalg.norm(kernel) * (y @ y)))


def localisation(eigenvalues: Floats, eigenvectors: Floats, dtype: str) -> dict[str, float] | None:
    """The inverse participation ratio Σv⁴ of unit eigenvectors: its mean, and the top eigenvector's.

    It is about 3/n for a random vector, and 1 for one that sits on a single sample. A repeated eigenvalue, such as 0,
    has no eigenvector of its own, and is left out.
    """
    apart = np.diff(eigenvalues) > 8 * np.finfo(dtype).eps * eigenvalues[-1]
    simple = np.append(apart, True) & np.append(True, apart) & (eigenvalues != 0)
    if not simple.any():
        return None
    ratios = np.where(simple, (eigenvectors**4).sum(axis=0), np.nan)
    return {"localisation": float(np.nanmean(ratios)), "top": float(ratios[-1])}
