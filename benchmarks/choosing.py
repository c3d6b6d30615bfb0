"""The figures for choosing a backend. `python benchmarks/choosing.py [backend ...]`"""

import sys
import time
import warnings

import numpy as np

import anydiff as ad
import programs

BACKENDS = ["jax", "casadi", "torch", "autograd", "finitediff", "complexstep", "auto"]


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def cell(backend, f, x, args):
    if x.size > 1000 and not ad.backend(backend).exact:
        return "none"
    (row,) = ad.testing.benchmark(ad.gradient, f, [backend], x, *args).rows
    return "none" if row.exception else f"{float(f'{row.multiple:.2g}'):g} ({row.preparation:.1f} s)"


if __name__ == "__main__":
    warnings.simplefilter("ignore", ad.PerformanceWarning)
    cases = [(rosenbrock, np.linspace(0, 1, n), ()) for n in (10, 1_000_000)] + [programs.garch(500)]
    print("| Backend | Unprepared, ms | n = 10 | n = 1,000,000 | A loop of 500 turns |\n" + "|---" * 5 + "|")
    for backend in sys.argv[1:] or BACKENDS:
        ad.gradient(rosenbrock, backend, np.ones(10))
        start = time.perf_counter()
        ad.gradient(rosenbrock, backend, np.zeros(10))
        once = 1e3 * (time.perf_counter() - start)
        print(
            f"| {backend} | {once:.2g} | " + " | ".join(cell(backend, *case) for case in cases) + " |",
            flush=True,
        )
