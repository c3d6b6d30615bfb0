"""`benchmark`: what one operator costs on each backend."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import math
import numbers
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from anydiff._calls.operation import Keywords
from anydiff._calls.operators import Function
from anydiff._calls.prepare import operation_of, prepare
from anydiff._kernels.usage import Usage, reporting_to
from anydiff._protocol.backend import Backend
from anydiff._protocol.framework import NUMPY, Framework
from anydiff._protocol.registry import BackendSpec, loaded_frameworks, why_unavailable
from anydiff._protocol.retries import outcome
from anydiff._running.evaluated import isolated
from anydiff._values import tree
from anydiff._values.arguments import read_arguments
from anydiff._values.arrays import convert, framework_of, owner, precision, to_numpy
from anydiff._values.describe import name_and_place
from anydiff.errors import UnsupportedInputError
from anydiff.testing._compare import listed
from anydiff.testing._display import Page, new_axes
from anydiff.testing._question import Plain

_MOST_CALLS = 1000


@dataclasses.dataclass(frozen=True)
class Timing:
    """One backend's row. If it raised, all its figures are `None`.

    Attributes:
        backend: The backend, as it was given.
        preparation: The seconds that `prepare` took, its first call included.
        seconds: The median time of a prepared call.
        multiple: `seconds` over the time of one plain run of `f`.
        calls: How many times a prepared call runs `f`. It is 0 for compiled code.
        exception: What it raised, or `None`.
    """

    backend: Backend
    preparation: float | None = None
    seconds: float | None = None
    multiple: float | None = None
    calls: int | None = None
    exception: Exception | None = None


class Benchmark:
    """What `benchmark` returns. It prints as a table, and shows as one in a notebook.

    Attributes:
        rows: A `Timing` for each backend, in the order given.
        plain: The median seconds of one plain run of `f`, or `None` if that fails.
    """

    def __init__(self, title: str, rows: Iterable[Timing], plain: float | None) -> None:
        self._title, self.rows, self.plain = title, tuple(rows), plain

    def _page(self) -> Page:
        cells = [("backend", "preparation", "a call", "plain runs", "calls of f")]
        for row in self.rows:
            multiple = "-" if row.multiple is None else _rounded(row.multiple)
            calls = "-" if row.calls is None else f"{row.calls:,}"
            cells.append(
                (str(row.backend), _duration(row.preparation), _duration(row.seconds), multiple, calls)
            )
        details = [
            f"{type(row.exception).__name__}: {row.exception}" if row.exception else "" for row in self.rows
        ]
        notes = [f"One plain run takes {_duration(self.plain)}."] if self.plain else []
        return Page(self._title, cells, details, notes)

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        return self._page().html()

    def plot(self, ax: Any = None) -> Any:
        """Draw each backend's total time against the number of calls, and return the matplotlib axes.

        The lowest curve is the backend to choose for that many calls.
        """
        ax = new_axes() if ax is None else ax
        counts = np.geomspace(1, 1e6, 61)
        for row in self.rows:
            if row.preparation is not None and row.seconds is not None:
                ax.plot(counts, row.preparation + counts * row.seconds, label=str(row.backend))
        if self.plain:
            ax.plot(counts, counts * self.plain, "k--", linewidth=1, label="f alone")
        ax.set(xscale="log", yscale="log", xlabel="calls", ylabel="seconds, preparation included")
        if ax.lines:
            ax.legend()
        return ax


def benchmark(
    op: Function,
    f: Function,
    backends: Iterable[BackendSpec],
    x: Any,
    /,
    *args: Any,
    has_aux: bool = False,
    kwargs: Keywords = None,
    batched: bool = False,
    budget: float = 0.2,
) -> Benchmark:
    """Prepare `op(f, backend, x, *args)` on each backend, and time it. `compare` checks the results; this does not.

    Args:
        op: One of anydiff's operators. Its seed, if it takes one, is the first of `args`.
        f: The function.
        backends: Backends or specs. One that raises makes a row with an `exception`.
        x: The point.
        *args: What else the operator takes.
        has_aux: Passed to the operator.
        kwargs: Passed to the operator.
        batched: Passed to the operator.
        budget: The seconds to spend on each backend's timed calls, of which there is at least one.

    >>> import anydiff as ad, numpy as np
    >>> central = ad.FiniteDiff(method="central")
    >>> report = ad.testing.benchmark(ad.gradient, lambda x: (x**3).sum(), ["jax", central], np.ones(3))
    >>> [row.calls for row in report.rows]
    [0, 7]
    """
    operator = operation_of(op, f, Plain(), has_aux, batched).operator
    layout = read_arguments(x, args, kwargs, seeded=operator.seeded)[0].x
    if not (isinstance(budget, numbers.Real) and 0 <= budget < math.inf):
        raise UnsupportedInputError(f"budget={budget!r} is no time.", "Pass a number of seconds.")
    chosen = listed(backends)
    importlib.import_module("anydiff._numpy")  # Or the first backend's preparation would pay for it.
    options: dict[str, Any] = {"has_aux": has_aux, "kwargs": kwargs, "batched": batched}

    def measure(backend: Backend) -> Timing:
        why_unavailable(backend.first_order())  # Nor does it include importing the framework.
        start = time.perf_counter()
        prepared = prepare(op, f, backend, x, *args, **options)
        preparation = time.perf_counter() - start
        call = functools.partial(prepared, x, *args)
        seconds = _median(lambda: call, budget)
        if (
            serial := _without_executors(backend)
        ) != backend:  # A worker's calls cannot be counted from here.
            call = functools.partial(prepare(op, f, serial, x, *args, **options), x, *args)
        with reporting_to(usage := Usage()):
            call()
        return Timing(backend, preparation, seconds, None, usage.runs[id(f)])

    found = [(backend, outcome(measure, backend)) for backend in chosen]
    rows = [Timing(b, exception=row) if isinstance(row, Exception) else row for b, row in found]
    plain = _plain_seconds(f, x, args[operator.seeded :], kwargs, budget)
    rows = [dataclasses.replace(row, multiple=plain and row.seconds and row.seconds / plain) for row in rows]
    return Benchmark(f"{operator.name} of {name_and_place(f)} at {layout}", rows, plain)


def _without_executors(backend: Backend) -> Backend:
    options = {field.name: getattr(backend, field.name) for field in dataclasses.fields(backend)}
    changes: dict[str, Any] = {k: _without_executors(v) for k, v in options.items() if isinstance(v, Backend)}
    if options.get("executor"):
        changes["executor"] = None
    return dataclasses.replace(backend, **changes) if changes else backend


def _plain_seconds(f: Function, x: Any, args: Sequence[Any], kwargs: Keywords, budget: float) -> float | None:
    """The time of `f` alone, on the caller's kind of array, or else on the first kind that it accepts."""
    arguments, arrays = read_arguments(x, args, kwargs, detach_models=True)

    def call_on(kind: Framework | None) -> Callable[[], Any]:
        copies = [convert(a, kind or framework_of(a), copy=True) for a in arrays]  # `f` may write to them.
        own, keywords = arguments.bind(copies)
        return functools.partial(f, *own, **keywords)

    with isolated(precision(arguments.x.specs) == "float64"):
        for kind in (None, NUMPY, *loaded_frameworks()):
            if isinstance(seconds := outcome(_median, functools.partial(call_on, kind), budget), float):
                return seconds
    return None


def _median(make_call: Callable[[], Callable[[], Any]], budget: float) -> float:
    """The median time of the calls that fit in `budget`. Making each call is not timed."""
    times: list[float] = []
    end = time.perf_counter() + budget
    while not times or (time.perf_counter() < end and len(times) < _MOST_CALLS):
        call = make_call()
        start = time.perf_counter()
        result = call()
        returned = time.perf_counter()
        pending = [a for a in tree.parts(result)[0] if owner(a) not in (None, NUMPY)]
        if pending:  # A framework may return before it has computed.
            outcome(to_numpy, pending[-1])
        times.append((time.perf_counter() if pending else returned) - start)
    return statistics.median(times)


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.2g}" if number < 1 else f"{number:.3g}"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{_rounded(seconds * scale)} {unit}"
