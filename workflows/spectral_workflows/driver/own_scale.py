"""Say when the scale of a user's kernel, or of their inputs, looks like a slip."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

import spectral_core as sc
from spectral_core.arrays import Floats
from spectral_core.limit.spectrum import network_law
from spectral_workflows.driver.own_sizes import Sizes
from spectral_workflows.errors import UsageError
from spectral_workflows.grid.cell import Cell
from spectral_workflows.measures.agreement import comparison
from spectral_workflows.tasks.compared import Compared, ComparedExperiment

# A bulk that is off by this factor is worth a word, and so is one that is off by less but has a likely cause.
_FAR, _NEAR = 3.0, 1.4
# How closely a factor must match. The median of a narrow random network scatters by about this much.
_CLOSE = 1.15
# How far a centred network's samples may be from a mean squared norm of 1, besides their own scatter.
_NORM_TOLERANCE = 0.05


def input_warnings(cell: Cell, x: Floats, input_norm: float) -> Iterator[str]:
    """`x` are the samples as the theory takes them."""
    square, d0 = input_norm**2 * np.vdot(x, x) / len(x), cell.d0
    if cell.parametrisation == "ntk":
        size = f"the inputs' mean squared norm is {square:.3g}, where grid.parametrisation=ntk takes about 1"
        advice = f"If your first layer divides by √{d0}, divide the inputs by that"
        suspect = square > max(math.sqrt(d0), _FAR)
    else:
        size = f"the mean square of the inputs' entries is {square:.3g}, where a library's network takes about 1"
        advice = f"If your model took √{d0} times these, give those"
        suspect = square * d0 < _FAR < math.sqrt(d0)
    if cell.normalize and abs(square - 1) > _NORM_TOLERANCE + 4 / math.sqrt(x.size):
        raise UsageError(
            f"{size}, and a centred activation has a law for no other. {f'{advice}. ' * bool(suspect)}If your "
            "activation is used as it is, set grid.normalize=false, or grid.parametrisation=pytorch for nn.Linear"
        )
    if suspect:
        yield f"{size}. The law is that for these very inputs. {advice}"


def scale_warnings(
    compared: Compared,
    holds: str,
    factor: float,
    law: sc.LimitLaw,
    eigenvalues: Floats,
    random_spectra: Floats | None,
    other_layers: Iterable[tuple[str, Sizes]],
) -> Iterator[str]:
    """By the median above 0, which outliers don't move. Random networks give it even where their law fits badly."""
    level = (1 + law.cdf(0.0)) / 2
    median = float(np.quantile(eigenvalues, level))
    expected = float(law.ppf(level) if random_spectra is None else np.quantile(random_spectra, level))
    if min(median, expected) <= 0:
        return
    ratio = median / expected
    if holds == "eigenvalues":
        plain, squared = (ks_of(law, (eigenvalues / median) ** power * expected) for power in (1, 2))
        if squared < plain / _FAR:
            yield (
                "the squares of these values have the law's shape, as those of singular values would. The CK's "
                "eigenvalues are the squares of the features' singular values, over the width"
            )
            return
    if _within(_NEAR, ratio, 1):
        return
    layer_ks, setting = min(_fitting(compared, eigenvalues, other_layers, ks_of(law, eigenvalues)), default=(1.0, ""))
    # A wrong depth can match a factor by chance, and the factor would then hide it.
    slips = {
        name: value
        for name, value in _slips(compared, holds).items()
        if _within(_CLOSE, ratio, value) and not ks_of(law, eigenvalues / value) > layer_ks
    }
    if _within(_FAR, ratio, 1) and not (setting or slips):
        return
    found = (
        f"the scale looks wrong: the bulk of the eigenvalues is {ratio:.3g} times a random network's. Check the "
        "description first: the depth, the layer, the parametrisation, and that the samples have the scale at which "
        "your model took them"
    )
    if setting:
        found += f". The eigenvalues fit another law, with a KS distance of {layer_ks:.2g}: for that, set {setting}"
    if holds != "features" and compared.place.kernel == "ck" and ratio > 1:
        found += ". If it is an NTK, set kernel=ntk"
    if slips:
        value = min(slips.values(), key=lambda each: abs(math.log(ratio / each)))
        found += (
            f". If the description is right, the array may be scaled by about {' or '.join(slips)}. To undo that, "
            f"set factor={factor / value:.6g}"
        )
    yield found + ". Training can change the scale too"


def _within(factor: float, value: float, target: float) -> bool:
    return target / factor < value < target * factor


def _fitting(
    compared: Compared, eigenvalues: Floats, other_layers: Iterable[tuple[str, Sizes]], ks: float
) -> Iterator[tuple[float, str]]:
    """The KS distance and setting of each other layer whose law has the right scale, and fits far better than `ks`."""
    for setting, sizes in other_layers:
        (kernel, layer, _), experiment = sizes.place, ComparedExperiment(replace(compared, cell=sizes.cell))
        with suppress(ValueError, sc.NoLimitError, sc.ConvergenceError, sc.PrecisionError):
            law = network_law(kernel, experiment.input_law, experiment.network, layer if kernel == "ck" else None)
            # The mean needs no solving, and rules most out. The largest eigenvalue may be an outlier.
            if _within(_NEAR, eigenvalues[:-1].mean(), law.mean()) and (other := ks_of(law, eigenvalues)) < ks / _FAR:
                yield other, setting


def ks_of(law: sc.LimitLaw, eigenvalues: Floats) -> float:
    """NaN where round-off hides it."""
    return float(comparison(law, eigenvalues, "ck", "float64").get("ks", math.nan))


def _slips(compared: Compared, holds: str) -> dict[str, float]:
    """The factors by which conventions differ."""
    n, width = compared.cell.n, compared.cell.actual_widths[compared.place.layer - 1]
    sizes = {"width": width, "n": n, "√width": math.sqrt(width), "width²": width**2}
    slips = {**sizes, **{f"1/{name}": 1 / size for name, size in sizes.items()}}
    # A covariance is a mean over the samples, where the CK is one over the neurons.
    return slips if holds == "features" else slips | {"width/n": width / n}
