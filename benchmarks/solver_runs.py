"""How often `anydiff.scipy` runs a three-parameter black box by default, beside SciPy on its own.

Run `python benchmarks/solver_runs.py`.
"""

import warnings

import numpy as np
from scipy import integrate, optimize

import anydiff as ad

TARGET = 4
TIMES = np.linspace(0, 10, 25)
TRUTH, GUESS = np.array([1.1, 0.3, 0.02]), [0.9, 0.4, 0.03]


def sealed(x):
    """A copy of `x` by way of its bytes, as compiled code would take it."""
    return np.frombuffer(bytes(memoryview(np.asarray(x, float)))).copy()


def epidemic(p):
    """The share of people who are ill, from the rates of infection and recovery and the first share."""
    infection, recovery, first = p

    def change(y, t):
        return [-infection * y[0] * y[1], infection * y[0] * y[1] - recovery * y[1]]

    return integrate.odeint(change, [1 - first, first], TIMES, rtol=1e-10, atol=1e-12)[:, 1]


def robertson(y):
    a, b, c = y
    return [-0.04 * a + 1e4 * b * c, 0.04 * a - 1e4 * b * c - 3e7 * b**2, 3e7 * b**2]


def cases(seal=sealed):
    """By label: the solver's name, its function, and its other arguments."""
    data = epidemic(TRUTH)

    def misfit(p):
        return epidemic(seal(p)) - data

    def cost(p):
        return np.sum(misfit(p) ** 2)

    def model(t, *p):
        return epidemic(seal(p))

    def reactions(t, y):
        return robertson(sealed(y))

    start, bounded = {"x0": GUESS}, {"x0": GUESS, "bounds": [(0.01, 2)] * 3}
    fit, ivp = {"xdata": TIMES, "ydata": data, "p0": GUESS}, {"t_span": (0, 40), "y0": [1, 0, 0]}
    return {
        "least_squares, trf": ("least_squares", misfit, start),
        "least_squares, lm": ("least_squares", misfit, {**start, "method": "lm"}),
        "curve_fit": ("curve_fit", model, fit),
        "root": ("root", lambda p: misfit(p)[[4, 10, 20]], start),
        "minimize, L-BFGS-B": ("minimize", cost, bounded),
        "minimize, SLSQP": ("minimize", cost, {**bounded, "method": "SLSQP"}),
        **{
            f"solve_ivp, {m}": ("solve_ivp", reactions, {**ivp, "method": m})
            for m in ("BDF", "Radau", "LSODA")
        },
    }


def measure(solver, f, arguments):
    """`(runs of f, warnings)`."""
    runs = []

    def counted(*args):
        runs.append(None)
        return f(*args)

    with warnings.catch_warnings(record=True, action="always") as caught:
        solver(counted, **arguments)
    return len(runs), len(caught)


if __name__ == "__main__":
    print(f"{'':<20} {'runs':>6} {'SciPy':>6} {'ratio':>6} {'warnings':>9}")
    for label, (name, f, arguments) in cases().items():
        ours, warned = measure(getattr(ad.scipy, name), f, arguments)
        theirs, _ = measure(getattr(optimize, name, None) or getattr(integrate, name), f, arguments)
        verdict = "ok" if ours <= TARGET * theirs and warned == 1 else "MISSED"
        print(f"{label:<20} {ours:>6} {theirs:>6} {ours / theirs:>6.2f} {warned:>9}  {verdict}")
