"""The tasks of ADBench and GradBench on every backend, beside hand-written JAX and torch.

    python benchmarks/workloads.py [task ...]

Prints a table and, when all tasks run, draws docs/performance.svg. Each prepared call is compared with

- its *twin*: the objective written for that framework, with its loops and fused operations;
- *bare*: the portable source on the framework's own functions and transformations, without anydiff.

The first ratio is what portability costs, and the second what anydiff adds. A row misses the
target if either does. All results must agree.
"""

import sys
import time
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import torch

import anydiff as ad
from tasks import TASKS, calls
from timing import ROUNDS, seconds

TARGET = 1.10
CHART = Path(__file__).parents[1] / "docs" / "performance.svg"
EXACT = [ad.Jax(), ad.Torch(), ad.Autograd()]
FEW_INPUTS = 300
"""Finite differences evaluate the objective several times for each input, so they run only up to here."""


class Row(NamedTuple):
    task: str
    backend: str
    preparation: float
    ours: float
    twin: float | None = None
    bare: float | None = None

    def __str__(self):
        text = f"{self.task:<18} {self.backend:<10} {self.preparation:>9.2f} {self.ours * 1e3:>10.3f}"
        for peer in self.twin, self.bare:
            text += f" {peer * 1e3:>10.3f} {self.ours / peer:>6.2f}" if peer else " " * 18
        missed = any(peer and self.ours > TARGET * peer for peer in (self.twin, self.bare))
        return text + "  MISSED" if missed else text.rstrip()


def timed(call, *args):
    start = time.perf_counter()
    result = call(*args)
    return result, time.perf_counter() - start


def check(result, expected, tolerance):
    for a, b in zip(calls.flat(result), calls.flat(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * np.abs(b).max(), strict=True)


def measure(name):
    task = TASKS[name]
    values = task.inputs(**task.SIZE)
    expected = calls.twin(task, ad.Torch(), values)()
    for backend in EXACT:
        ours, preparation = timed(calls.prepared, task, backend, values)
        preparation += timed(ours)[1]
        found = {"ours": ours, "twin": calls.twin(task, backend, values)}
        if not (backend.name == "jax" and hasattr(task, "LONG_LOOP")):  # XLA takes many minutes over those.
            found["bare"] = calls.bare(task, backend, values)
        found = {kind: call for kind, call in found.items() if call}
        for call in found.values():
            check(call(), expected, 1e-10)
        rounds = 11 if timed(ours)[1] > 0.2 else ROUNDS
        times = dict(zip(found, seconds(*found.values(), rounds=rounds), strict=True))
        yield Row(name, type(backend).__name__, preparation, **times)
    if ad.ravel(values[0])[0].size <= FEW_INPUTS:
        ours, preparation = timed(calls.prepared, task, ad.FiniteDiff(), values)
        result, duration = timed(ours)
        check(result, expected, 1e-7)
        yield Row(name, "FiniteDiff", preparation, duration)


def draw(rows, path):
    """One panel for each task. The same rows give the same bytes."""
    import matplotlib as mpl
    from matplotlib.figure import Figure

    kinds = {
        "ours": ("anydiff, prepared", "#1f6fb2"),
        "bare": ("same source, without anydiff", "#9dc3e6"),
        "twin": ("hand-written twin", "#8c8c8c"),
    }
    with mpl.rc_context({"svg.hashsalt": "anydiff", "svg.fonttype": "none", "font.size": 9}):
        figure = Figure(figsize=(10, 3), layout="constrained")
        names = list(dict.fromkeys(row.task for row in rows))
        for axes, name in zip(figure.subplots(1, len(names), sharey=True), names, strict=True):
            own = [row for row in rows if row.task == name and (row.bare or row.twin)]
            for shift, (kind, (label, color)) in enumerate(kinds.items(), -1):
                bars = {i + 0.28 * shift: 1e3 * t for i, row in enumerate(own) if (t := getattr(row, kind))}
                drawn = axes.barh(list(bars), list(bars.values()), 0.26, color=color, label=label)
                axes.bar_label(drawn, fmt="%.3g", padding=2, fontsize=8)
            axes.set(title=name, xticks=[], ylim=(len(own) - 0.7, -0.55))
            axes.set_yticks(range(len(own)), [row.backend for row in own])
            axes.margins(x=0.25)
            axes.spines[["top", "right", "bottom"]].set_visible(False)
        title = "Milliseconds a derivative; each task has its own scale"
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, title=title)
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def main(names):
    if unknown := [name for name in names if name not in TASKS]:
        sys.exit(f"There is no task {unknown[0]!r}. Choose from {', '.join(map(repr, TASKS))}.")
    jax.config.update("jax_enable_x64", True)
    torch.set_num_threads(1)  # Its thread pool makes timings erratic on a machine that is not idle.
    print(
        f"{'task':<18} {'backend':<10} {'prepare s':>9} {'call ms':>10} "
        f"{'twin ms':>10} {'ratio':>6} {'bare ms':>10} {'ratio':>6}  (target {TARGET:.2f})"
    )
    rows = []
    for name in names or TASKS:
        for row in measure(name):
            print(row, flush=True)
            rows.append(row)
    if not names:
        draw(rows, CHART)


if __name__ == "__main__":
    main(sys.argv[1:])
