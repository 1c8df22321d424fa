"""Time the solver beside the paper's iteration and freealg, on 1000 points at η = 1e-3 and one thread.

    uv run --group bench python benchmarks/solver.py

Times are the least of several runs by the CPU's clock, which other programs hardly disturb.
"""

import itertools
import time
from collections.abc import Callable

import harness
import numpy as np
from baselines import paper_iteration
from freealg.distributions import DeformedMarchenkoPastur
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

import spectral_core as sc
from spectral_core.limit.engines import always_compile
from spectral_core.limit.spectrum import kernel_coefficients
from spectral_core.model.settings import build_network

POINTS, ETA = 1000, 1e-3
MP, GAMMAS = sc.MarchenkoPastur(3.0), [0.5] * 5


def seconds(*calls: Callable[[], object], rounds: int = 30) -> list[float]:
    """The calls take turns, so that each meets the same machine."""
    best = [np.inf] * len(calls)
    for _ in range(rounds):
        for index, call in enumerate(calls):
            start = time.process_time()
            call()
            best[index] = min(best[index], time.process_time() - start)
    return best


def grid(low: float, high: float) -> NDArray[np.complex128]:
    return np.linspace(low, high, POINTS) + 1j * ETA


def report(case: str, times: list[float], wanted: str, remark: str = "") -> None:
    first, second = times
    print(f"{case}: {first * 1e3:.4g} ms / {second * 1e3:.4g} ms = {first / second:.4g} (wanted {wanted}) {remark}")


def against_the_paper(kernel: str) -> None:
    sigma = sc.Activation.named("arctan")
    c = (
        [0.0] * 6 + [1.0]
        if kernel == "ck"
        else kernel_coefficients(kernel, build_network(sigma, gammas=GAMMAS)).tolist()
    )
    z, theirs = grid(c[0] - 0.5, c[0] + 9 * (1 + sum(c[1:]))), []

    def ours() -> NDArray[np.complex128]:
        return sc.limit_spectrum(kernel, MP, GAMMAS, "arctan").stieltjes(z)

    def iterate() -> None:
        theirs.append(paper_iteration(z, c, GAMMAS, sigma.b**2, 3.0))

    law = sc.limit_spectrum(kernel, MP, GAMMAS, "arctan")
    turns = [seconds(iterate, rounds=1) + seconds(ours, lambda: law.stieltjes(z), rounds=500) for _ in range(7)]
    slow, with_building, alone = np.min(turns, axis=0)
    remark = f"largest relative difference {np.abs(theirs[0] / ours() - 1).max():.1e}"
    report(f"paper's iteration / ours, {kernel}", [slow, with_building], ">= 10,000", remark)
    report("the same, on a law that is built already", [slow, alone], ">= 10,000")


def layer_error(m: NDArray[np.complex128], z: NDArray[np.complex128], t: NDArray[np.float64], gamma: float) -> NDArray:
    """The relative error of m as MP(γ) ⊠ t's transform: a Newton step on Silverstein's equation in extended precision.

    It is infinite for a root in the wrong half-plane.
    """
    u = (gamma * m - (1 - gamma) / z).astype(np.clongdouble)
    terms = t / (1 + np.outer(u, t))
    step = (gamma * terms.mean(axis=1) - 1 / u - z) / (1 / u**2 - gamma * (terms**2).mean(axis=1))
    return np.where(u.imag > 0, np.abs(step / (gamma * m)), np.inf).astype(float)


def against_freealg() -> None:
    t, gamma = np.geomspace(0.1, 10, 20), 0.1
    z, found = grid(0, 15), {}

    def theirs() -> None:
        found["freealg"] = DeformedMarchenkoPastur(t, np.full(20, 0.05), gamma).stieltjes(z)

    def ours() -> None:
        found["ours"] = sc.limit_spectrum("ck", sc.Empirical(t), [gamma], "identity").stieltjes(z)

    times = [*seconds(theirs, rounds=3), *seconds(ours, rounds=300)]
    wrong = {name: int((~(layer_error(m, z, t, gamma) < 1e-8)).sum()) for name, m in found.items()}
    report("freealg / ours, 20 atoms", times, ">= 200", f"wrong points {wrong}")


def depth() -> None:
    z = grid(-0.5, 18)
    laws = [sc.limit_spectrum("ck", MP, [0.5] * layers, "arctan") for layers in (1000, 100)]
    report("depth 1000 / depth 100", seconds(*(lambda law=law: law.stieltjes(z) for law in laws), rounds=10), "<= 12")


def residual() -> None:
    def transform(kernel: str, layers: int, skip: float) -> Callable[[], object]:
        """On a grid that covers the law's own support."""
        low, high = sc.limit_spectrum(kernel, MP, [0.5] * layers, "arctan", skip=skip).shifted().ppf([0, 1])
        z = grid(low - 0.5, high + 0.5)
        return lambda: sc.limit_spectrum(kernel, MP, [0.5] * layers, "arctan", skip=skip).shifted().stieltjes(z)

    def whole(kernel: str, layers: int, skip: float) -> Callable[[], object]:
        def support_and_cdf() -> object:
            law = sc.limit_spectrum(kernel, MP, [0.5] * layers, "arctan", skip=skip).shifted()
            return law.cdf(np.linspace(law.support[0][0], law.support[-1][1], POINTS))

        return support_and_cdf

    for task, kernel, layers in itertools.product((transform, whole), ("ck", "ntk"), (5, 100)):
        times = seconds(task(kernel, layers, 0.5), task(kernel, layers, 0), rounds=10)
        report(f"skip 0.5 / none, {task.__name__} of the {kernel} at depth {layers}", times, "<= 3")


def many_eigenvalues() -> None:
    x = np.random.default_rng(0).normal(size=(5000, 6000)).astype(np.float32)
    values, z = np.linalg.eigvalsh(x @ x.T / 6000).astype(float), grid(-0.5, 18)
    empirical, smooth = sc.Empirical(values), sc.MarchenkoPastur(5 / 6)
    calls = [
        lambda given=given: sc.limit_spectrum("ck", given, GAMMAS, "arctan").stieltjes(z)
        for given in (empirical, smooth)
    ]
    b2 = sc.Activation.named("arctan").b ** 2
    error = layer_error(sc.limit_spectrum("ck", empirical, [0.5], "arctan").stieltjes(z), z, 1 - b2 + b2 * values, 0.5)
    report("5000 eigenvalues / MP", seconds(*calls), "<= 10", f"largest relative error, one layer {error.max():.1e}")
    [fresh] = seconds(lambda: sc.limit_spectrum("ck", sc.Empirical(values), GAMMAS, "arctan").stieltjes(z))
    print(f"5000 eigenvalues, with their compression: {fresh * 1e3:.3g} ms")


def whole_law() -> None:
    q = (np.arange(POINTS) + 0.5) / POINTS
    for kernel in ("ck", "ntk"):
        support, quantiles = seconds(
            lambda kernel=kernel: sc.limit_spectrum(kernel, MP, GAMMAS, "arctan").support,
            lambda kernel=kernel: sc.limit_spectrum(kernel, MP, GAMMAS, "arctan").ppf(q),
        )
        print(f"a new {kernel} law: support {support * 1e3:.3g} ms, 1000 quantiles {quantiles * 1e3:.3g} ms")


if __name__ == "__main__":
    harness.start()
    always_compile()
    with threadpool_limits(1):
        against_the_paper("ck")
        against_the_paper("ntk")
        against_freealg()
        depth()
        residual()
        many_eigenvalues()
        whole_law()
