"""Prepared gradients of the programs in `programs.py`, against one plain run and against hand-written twins.

Each call is at a new point, 2% from the one that was prepared. `python benchmarks/loops.py` prints the table and draws
the chart. With `growth`, it compares ten times the turns; with `stencil`, it runs a large one. Those are measured
each in a process of its own, for its peak memory.
"""

import itertools
import json
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import anydiff as ad
import programs
from timing import seconds

CHART = Path(__file__).parents[1] / "docs" / "loops.svg"
TURNS = {
    "garch": 2000,
    "kalman": 500,
    "predator_prey": 1000,
    "heat": 300,
    "reservoir": 1500,
    "tridiagonal": 500,
}


def wandering(function, x, args):
    points = itertools.cycle(x * (1 + 0.02 * np.random.default_rng(0).standard_normal((257, *x.shape))))
    return lambda: function(next(points), *args)


def timed(function, *args):
    start = time.perf_counter()
    return function(*args), time.perf_counter() - start


def built(twins, name, x, args):
    gradient = twins.TWINS[name]()
    gradient(x, *args)
    return gradient


def compare():
    import twins_casadi
    import twins_jax

    for backend in (ad.Jax(), ad.CasADi()):  # Start both, and the front end.
        ad.prepare(ad.gradient, np.sum, backend, np.ones(2))
    twins_jax.piecewise()(np.ones(2))
    print(
        "| Program | Plain run, ms | `Auto()` | `Jax()` | `CasADi()` | Over the twins: call | preparation | Seconds |"
    )
    print("|---" * 8 + "|")
    multiples = {}
    for make in programs.ALL:
        (f, x, args), name = make(), make.__name__
        auto = ad.prepare(ad.gradient, f, ad.Auto(), x, *args)
        calls, waits = [f, auto], []
        for backend, twins in ((ad.Jax(), twins_jax), (ad.CasADi(), twins_casadi)):
            ours, our_wait = timed(ad.prepare, ad.gradient, f, backend, x, *args)
            twin, twin_wait = timed(built, twins, name, x, args)
            for each in (ours, auto):
                expected = twin(1.01 * x, *args)
                np.testing.assert_allclose(each(1.01 * x, *args), expected, 0, 1e-8 * abs(expected).max())
            calls += [ours, twin]
            waits += [our_wait, twin_wait]
        plain, *times = seconds(*[wandering(each, x, args) for each in calls], rounds=15)
        multiples[name] = row = [t / plain for t in times]
        cells = [
            f"{1e3 * plain:.3g}",
            f"{row[0]:.2g} ({'CasADi' if 'CasADi' in repr(auto) else 'Jax'})",
            *(f"{row[i]:.2g}" for i in (1, 3)),
            f"{row[1] / row[2]:.2f}, {row[3] / row[4]:.2f}",
            f"{waits[0] / waits[1]:.1f}, {waits[2] / waits[3]:.1f}",
            f"{waits[0]:.2f}, {waits[2]:.2f}",
        ]
        print(f"| `{name}` | " + " | ".join(cells) + " |", flush=True)
    loops = [row[0] for name, row in multiples.items() if name != "piecewise"]
    print(f"\nGeometric mean of the seven loops on Auto(): {statistics.geometric_mean(loops):.3f}")
    f, x, args = programs.garch()
    hessian = ad.prepare(ad.hessian, f, ad.Auto(), x, *args)
    plain, ours = seconds(wandering(f, x, args), wandering(hessian, x, args), rounds=15)
    print(f"The Hessian of garch on Auto(): {ours / plain:.2f} plain runs")
    draw(multiples)


def draw(multiples):
    import matplotlib as mpl
    from matplotlib.figure import Figure

    series = {
        "anydiff, Auto()": (0, "#1f6fb2"),
        "JAX by hand": (2, "#8c8c8c"),
        "CasADi by hand": (4, "#c8c8c8"),
    }
    with mpl.rc_context({"svg.hashsalt": "anydiff", "svg.fonttype": "none", "font.size": 9}):
        figure = Figure(figsize=(7.5, 3), layout="constrained")
        axes, places = figure.subplots(), np.arange(len(multiples))
        for shift, (label, (column, color)) in enumerate(series.items(), -1):
            axes.bar(
                places + 0.27 * shift,
                [row[column] for row in multiples.values()],
                0.27,
                label=label,
                color=color,
            )
        axes.axhline(1, color="black", linewidth=0.8, label="one plain run")
        axes.set(
            yscale="log", ylabel="time of a gradient, in plain runs", xticks=places, xticklabels=[*multiples]
        )
        figure.legend(loc="outside upper center", ncols=4, frameon=False)
        figure.savefig(CHART, metadata={"Date": None})


def large_stencil(n):
    def f(start):
        u = start.copy()
        for _ in range(n):
            u[1:-1, 1:-1] += (
                0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
                - 0.01 * u[1:-1, 1:-1] ** 3
            )
        return np.sum(u**2)

    return f, np.random.default_rng(0).random((512, 512)), ()


def alone(name, n, backend):
    """The seconds of the preparation and of a call, and the peak in GB."""
    f, x, args = large_stencil(int(n)) if name == "stencil" else getattr(programs, name)(int(n))
    for each in ("jax", "casadi"):
        ad.prepare(ad.gradient, np.sum, each, np.ones(2))
    gradient, wait = timed(ad.prepare, ad.gradient, f, backend, x, *args)
    call = min(timed(gradient, x, *args)[1] for _ in range(1 if name == "stencil" else 30))
    print(json.dumps([wait, call, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6]))


def measured(*case):
    return json.loads(subprocess.check_output([sys.executable, __file__, "alone", *map(str, case)]))


def growth(backend="auto"):
    print("| Ten times the turns | Preparation | Call | Peak, GB |\n|---|---|---|---|")
    for name, n in TURNS.items():
        short, long = measured(name, n, backend), measured(name, 10 * n, backend)
        print(
            f"| `{name}` | {long[0] / short[0]:.1f} | {long[1] / short[1]:.1f} | {long[2]:.2f} |", flush=True
        )


def stencil():
    wait, call, peak = measured("stencil", 2000, "auto")
    print(
        f"512 x 512 over 2,000 steps: prepared in {wait:.0f} s, a gradient in {call:.1f} s, peak {peak:.2f} GB"
    )


if __name__ == "__main__":
    task, *options = sys.argv[1:] or ["compare"]
    {"compare": compare, "growth": growth, "stencil": stencil, "alone": alone}[task](*options)
