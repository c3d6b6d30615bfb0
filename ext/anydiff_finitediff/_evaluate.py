"""Evaluating `f` at points on lines, here or on an executor."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Generator, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from anydiff.extend import Array, Arrays, errors
from anydiff_finitediff import _estimates
from anydiff_finitediff._lines import Lines
from anydiff_finitediff._site import BasePoint

if TYPE_CHECKING:
    from concurrent.futures import Executor

_BLOCK = 15_000
"""Points are built this many entries at a time, to stay in the cache."""


def _marks_an_edge(error: Exception) -> bool:
    """Whether `error` is of a kind that functions raise outside their domain."""
    kinds = (ValueError, ArithmeticError, RuntimeWarning)
    return isinstance(error, kinds) or type(error).__name__.endswith("LinAlgError")


class Evaluator:
    """Evaluates one site's function. Inside another difference it is serial, as the workers are busy."""

    def __init__(self, site: BasePoint, executor: Executor | None = None, progress: bool = False) -> None:
        self._site = site
        self._progress = progress and not _estimates.is_probing()
        self._bar: Any = None
        self._remote = None
        if executor is not None and not _estimates.is_probing():
            from anydiff_finitediff._remote import Remote

            self._remote = Remote(executor, site.f)

    @contextlib.contextmanager
    def session(self) -> Iterator[None]:
        """The span of one progress bar."""
        self._bar = _progress_bar() if self._progress else None
        try:
            with np.errstate(all="ignore"):
                yield
        finally:
            if self._bar is not None:
                self._bar.close()

    def __call__(
        self, lines: Lines, which: Array, t: Array, gamble: Array = None, patience: float = 1
    ) -> tuple[Array, Array]:
        """`(t, values)`: each step as it was after rounding, and a row of `f`'s outputs for each.

        An exception gives NaN if its point is a `gamble`, or if it may mark the edge of the domain and its
        line has failed fewer than `patience` times. Any other is raised.
        """
        site, reached = self._site, np.empty(len(t))
        size = max(_BLOCK // max(site.x.size, 1), 1)

        def points() -> Iterator[Arrays]:
            for start in range(0, len(t), size):
                part = slice(start, start + size)
                batch, reached[part] = lines.points(which[part], t[part])
                yield from map(list, zip(*batch, strict=True))

        if self._bar is not None:
            self._bar.total += len(t)
            self._bar.refresh()
        # Real outputs are gathered in float64 at once, so that a lone one needs no further copy.
        kinds = zip(site.outputs.shapes, site.outputs.wide_dtypes, strict=True)
        results = [np.empty((len(t), *shape), dtype) for shape, dtype in kinds]
        lone = results[0] if len(results) == 1 else None
        failures: collections.Counter[int] = collections.Counter()
        outcomes = self._remote.map(points()) if self._remote else self._serial(points())
        with _estimates.probing(), contextlib.closing(outcomes):
            for index, outcome in outcomes:
                if isinstance(outcome, Exception):
                    line = which[index]
                    failures[line] += 1
                    edge = _marks_an_edge(outcome) and failures[line] < patience
                    if not (edge or (gamble is not None and gamble[index])):
                        outcome.add_note(
                            f"Raised while FiniteDiff moved {lines.name(line)} by {t[index]:.3g}."
                        )
                        raise outcome
                    outcome = [y * np.nan for y in site.ys]
                if lone is not None and outcome[0].dtype == lone.dtype:
                    lone[index] = outcome[0]
                else:
                    _store(results, index, outcome)
                if self._bar is not None:
                    self._bar.update()
        return reached, site.outputs.pack(results, len(t))

    def _serial(self, points: Iterable[Arrays]) -> Generator[tuple[int, Arrays | Exception]]:
        # The core has a quicker form of f for calls in a row, whose results are copied at once.
        series = getattr(self._site.f, "series", None)
        with series() if series else contextlib.nullcontext(self._site.f) as f:
            for index, xs in enumerate(points):
                try:
                    outcome: Arrays | Exception = f(xs)
                except Exception as error:
                    outcome = error
                yield index, outcome


def _store(results: Arrays, index: int, ys: Arrays) -> None:
    for result, y in zip(results, ys, strict=True):
        strayed = y.dtype.kind == "c" and result.dtype.kind != "c"  # Such as the root of a negative number.
        result[index] = np.where(y.imag == 0, y.real, np.nan) if strayed else y


def _progress_bar() -> Any:
    try:
        from tqdm.auto import tqdm
    except ImportError as error:
        raise errors.BackendUnavailableError(
            "FiniteDiff(progress=True) needs the package 'tqdm'.", "Install it with: pip install tqdm"
        ) from error
    return tqdm(total=0, desc="FiniteDiff", unit="eval")
