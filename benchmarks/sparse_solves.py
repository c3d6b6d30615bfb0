"""Gradients through SciPy's sparse solvers, prepared, as multiples of one plain run.

Each call is at a new point, so that no factors are left from the call before.
"""

import itertools
import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

import anydiff as ad
from timing import seconds

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from topology import Beam

warnings.simplefilter("ignore", sparse.SparseEfficiencyWarning)
ROUNDS = 9


def temperatures(k):
    matrix = sparse.diags([k[1:] + k[:-1], -k[1:-1], -k[1:-1]], [0, 1, -1])
    return spsolve(matrix, np.ones(len(k) - 1))


def imbalance(u, k):
    return -np.diff(k * np.diff(np.r_[0, u, 0])) - 1


def rod(size, solver=temperatures):
    """The function, a point, and the gradient there from the adjoint formula."""
    k = np.random.default_rng(0).uniform(1, 2, size + 1)
    return lambda k: solver(k).sum(), k, -(np.diff(np.r_[0, temperatures(k), 0]) ** 2)


def beam(width, height):
    model = Beam(width, height)
    x = np.random.default_rng(0).uniform(0.3, 0.9, width * height)
    u = model.displacements(x)[model.element_dofs]
    return model.compliance, x, -3 * x**2 * (1 - model.VOID) * np.sum(u @ model.element * u, 1)


CASES = {
    "compliance": (lambda scale: beam(*{1: (80, 30), 10: (253, 95)}[scale]), 1, 10),
    "tridiagonal": (lambda scale: rod(10_000 * scale), 10, 100),
    "implicit": (lambda scale: rod(10_000 * scale, ad.implicit(temperatures, imbalance)), 10, 100),
}


def at_new_points(f, x):
    steps = itertools.count(1)
    return lambda: f(x * (1 + 1e-9 * next(steps)))


def multiple(case, scale, backend, rounds=ROUNDS):
    f, x, expected = CASES[case][0](scale)
    gradient = ad.prepare(ad.gradient, f, backend, x)
    assert abs(gradient(x) - expected).max() <= 1e-4 * abs(expected).max()
    plain, ours = seconds(at_new_points(f, x), at_new_points(gradient, x), rounds=rounds)
    return plain, ours / plain


def peak(case, scale, what):
    """The most memory that a new process takes for two calls, beyond what it has after a tiny problem."""
    command = [sys.executable, __file__, case, str(scale), what]
    return float(subprocess.run(command, capture_output=True, check=True, text=True).stdout)


def measure_peak(case, scale, what):
    def run(f, x, _):
        call = at_new_points(f if what == "plain" else ad.prepare(ad.gradient, f, ad.Auto(), x), x)
        call(), call()
        # Linux only. `getrusage` would count the parent's peak too.
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    before = run(*(beam(8, 3) if case == "compliance" else rod(100)))
    print(run(*CASES[case][0](int(scale))) - before)


def row(label, plain, value, target):
    time = f"{plain * 1e3:.0f} ms" if plain else ""
    print(
        f"| {label} | {time} | {value:.2f} | {target} | {'ok' if value <= target else 'MISSED'} |", flush=True
    )


def main():
    print("| Gradient | Plain run | Multiple | Target | |\n|---|---|---|---|---|")
    small = {
        "compliance": multiple("compliance", 1, ad.Auto()),
        "tridiagonal": multiple("tridiagonal", 10, ad.Auto()),
    }
    row("compliance, 2,400 densities", *small["compliance"], 2)
    row("the same on `Autograd`", *multiple("compliance", 1, ad.Autograd()), 2.5)
    row("tridiagonal, 100,000 unknowns", *small["tridiagonal"], 2)
    row("the same on `Autograd`", *multiple("tridiagonal", 10, ad.Autograd()), 2.5)
    row("the same by `implicit`", *multiple("implicit", 10, ad.Auto()), 10)
    for case, (_, before) in small.items():
        _, low, high = CASES[case]
        plain, after = multiple(case, high, ad.Auto(), rounds=3)
        row(
            f"{case}, ten times the unknowns: growth of time over the plain run's", plain, after / before, 1.5
        )
        ours, theirs = (peak(case, high, what) / peak(case, low, what) for what in ("ours", "plain"))
        row("the same for memory", None, ours / theirs, 1.5)


if __name__ == "__main__":
    measure_peak(*sys.argv[1:]) if sys.argv[1:] else main()
