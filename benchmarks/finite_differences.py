"""FiniteDiff beside jacobi, numdifftools and SciPy: accuracy, error estimates, speed and parallel speed-up.

Run `python benchmarks/finite_differences.py [accuracy] [estimates] [speed] [workers]`.
"""

import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jacobi
import numdifftools
import numpy as np
import scipy.differentiate
from scipy.optimize._numdiff import approx_derivative

import anydiff as ad
from anydiff_finitediff._estimates import recording
from timing import ratio, report

sys.path.append(str(Path(__file__).parents[1] / "tests" / "finitediff"))
from hard_functions import AS_HARD, TWELVE, varied


def with_anydiff(f, x):
    with recording() as estimates:
        return ad.derivative(f, ad.FiniteDiff(), x), estimates[0][0].item()


def with_numdifftools(f, x):
    result = numdifftools.Derivative(f, full_output=True)(x)
    return result[0], getattr(result[1], "error_estimate", result[1])


def with_scipy(f, x):
    result = scipy.differentiate.derivative(f, x)
    return result.df, result.error


METHODS = {
    "anydiff": with_anydiff,
    "jacobi": jacobi.jacobi,
    "numdifftools": with_numdifftools,
    "scipy.differentiate": with_scipy,
    "approx_derivative": lambda f, x: (approx_derivative(f, x), np.nan),
}


class Counted:
    """Counts the points at which `f` is evaluated, each of `size` entries."""

    def __init__(self, f, size=1):
        self.f, self.size, self.points = f, size, 0

    def __call__(self, x):
        self.points += np.size(x) // self.size
        return self.f(x)


@np.errstate(all="ignore")
def survey(title, cases):
    print(f"\n{title:<28} under 1e-8  median error  median evaluations  estimate covers  estimate/error")
    truth = np.array([case.derivative() for case in cases])
    for name, method in METHODS.items():
        rows = []
        for case in cases:
            f = Counted(case.function())
            with warnings.catch_warnings(action="ignore"):
                try:
                    value, estimate = (np.asarray(a).item() for a in method(f, np.float64(case.x)))
                except Exception:
                    value = estimate = np.nan
            rows.append((value, estimate, f.points))
        values, estimates, points = np.array(rows).T
        errors = np.nan_to_num(abs(values - truth), nan=np.inf)
        relative, covered = errors / abs(truth), errors <= estimates
        slack = (
            np.median(estimates[covered] / np.maximum(errors[covered], 1e-300)) if covered.any() else np.nan
        )
        print(
            f"  {name:<26} {np.sum(relative < 1e-8):>3} of {len(cases):<3} {np.median(relative):>13.1e}"
            f" {np.median(points):>19.0f} {covered.mean():>16.1%} {slack:>15.1f}"
        )


def accuracy():
    survey("Twelve hard functions", TWELVE)
    survey("Others as hard", AS_HARD)


def estimates():
    survey("Varied functions", list(varied(400, seed=1)))


def speed():
    print("\nA 300 by 300 Jacobian, against approx_derivative")
    rng = np.random.default_rng(0)
    matrix, x = rng.normal(size=(300, 300)) / 17, rng.normal(size=300)
    functions = {"tanh(A @ x)": lambda x: np.tanh(matrix @ x), "sin(x)": np.sin}
    for name, f in functions.items():
        for method, peer in {"forward": "2-point", "central": "3-point", "adaptive": "3-point"}.items():
            backend, ours, theirs = ad.FiniteDiff(method), Counted(f, x.size), Counted(f, x.size)
            ad.jacobian(ours, backend, x), approx_derivative(theirs, x, method=peer)
            measured = ratio(
                lambda f=f, backend=backend: ad.jacobian(f, backend, x),
                lambda f=f, peer=peer: approx_derivative(f, x, method=peer),
            )
            label = f"{name}, {method}: {ours.points} to {theirs.points} calls"
            report(label, measured, None if method == "adaptive" else 1.0)


def busy(x):
    """Takes 50 ms of one core."""
    end = time.process_time() + 0.05
    while time.process_time() < end:
        pass
    return np.sum(np.sin(x))


def workers():
    print("\nTwo worker processes, against none, on a function that takes 50 ms")
    with ProcessPoolExecutor(2) as pool:
        ad.gradient(busy, ad.FiniteDiff("forward", executor=pool), np.ones(2))
        for method, size in {"adaptive": 8, "central": 20}.items():
            times = []
            for executor in (pool, None):
                start = time.perf_counter()
                ad.gradient(busy, ad.FiniteDiff(method, executor=executor), np.linspace(1, 2, size))
                times.append(time.perf_counter() - start)
            label = f"{method}, {size} entries: {times[1] / times[0]:.2f} times as fast"
            report(label, (times[0] / times[1], *times), 1 / 1.8)


if __name__ == "__main__":
    sections = {section.__name__: section for section in (accuracy, estimates, speed, workers)}
    for name in sys.argv[1:] or sections:
        sections[name]()
