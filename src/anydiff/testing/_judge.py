"""Whether two answers agree, and if not, at which entry."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from anydiff._protocol.arrays import Array
from anydiff.testing._accuracy import SAFETY
from anydiff.testing._answer import Answer
from anydiff.testing._arrays import is_narrow, largest
from anydiff.testing._causes import likely_cause, pattern
from anydiff.testing._table import POINT, Table

_NARROW_RTOL = 3e-5
_PROBES = 8
_LEAST_AGREEMENT = 0.1
"""A poor error estimate excuses no difference beyond this share of the largest entry."""


class Verdict(NamedTuple):
    error: float
    """The largest difference over the largest entry."""
    fault: str = ""
    cause: str | None = None
    doubtful: bool = False
    """Whether it passed only because a fault in a small entry could be rounding."""


def judge(answer: Answer, referee: Answer, rtol: float | None = None) -> Verdict:
    """Both backends may be run again, and any failure then is a fault."""
    failure = referee.exception
    if failure is None:
        try:
            if answer.backend is referee.backend and answer.has_estimates and not answer.has_nan():
                # It is the referee, or was before that ran in float64. Its rounding is no fault of `f`.
                return Verdict(max(_distance(answer, referee, k) for k in answer.question.operator.keep))
            verdict = _judge(answer, referee, rtol)
            return _judge_wide(answer, referee, rtol) or verdict if verdict.doubtful else verdict
        except Exception as error:
            failure = error
    return Verdict(np.nan, f"It cannot be held to {referee.label}. {type(failure).__name__}: {failure}")


def _judge_wide(answer: Answer, referee: Answer, rtol: float | None) -> Verdict | None:
    """Rounding goes away in float64 and a fault does not. `None` unless one is found."""
    if referee.question.eps >= answer.question.eps or answer.has_estimates or answer.nominal:
        return None
    wide = Answer(answer.question.widened(), answer.backend).run()
    verdict = None if wide.exception else _judge(wide, referee, max(rtol or 0, _NARROW_RTOL))
    return verdict._replace(fault=f"In float64, {verdict.fault}") if verdict and verdict.fault else None


def _judge(answer: Answer, referee: Answer, rtol: float | None) -> Verdict:
    """The first fault in any order, with the largest error of all."""
    pair, verdicts = _Pair(answer, referee, rtol), []
    with np.errstate(all="ignore"):
        for order in answer.question.operator.keep:
            if answer.whole(order) and referee.whole(order):
                verdicts.append(pair.by_entry(functools.partial(_whole, order)))
            else:
                verdicts.append(pair.by_direction(order))
    first = next((verdict for verdict in verdicts if verdict.fault), verdicts[0])
    error = float(np.max([verdict.error for verdict in verdicts]))
    return first._replace(error=error, doubtful=any(verdict.doubtful for verdict in verdicts))


def _distance(answer: Answer, referee: Answer, order: int) -> float:
    """The largest difference over the largest entry, of the results or of their products with directions."""
    whole = answer.whole(order) and referee.whole(order)
    got, want = ([_whole(order, a)] if whole else a.sketches(order) for a in (answer, referee))
    with np.errstate(all="ignore"):
        gap = np.max([np.max(_gap(a, b), initial=0.0) for a, b in zip(got, want, strict=True)])
    return float(gap) / (max(t.scale for t in want) or max(t.scale for t in got) or 1.0)


def _whole(order: int, answer: Answer) -> Table:
    return answer.tables[order].dense()


def _gap(a: Table, b: Table) -> Array:
    return np.where(a.values == b.values, 0.0, abs(a.values - b.values))


def _rounding(got: Table, want: Table, scale: float, rtol: float | None) -> Array:
    """What the dtype allows. A small entry may be what is left of terms as large as `scale`."""
    eps, size = max(got.eps, want.eps), np.nan_to_num(abs(want.values), posinf=0)
    if is_narrow(eps):
        return (max(_NARROW_RTOL, 16 * eps) if rtol is None else rtol) * size + 8 * eps * scale
    # float64 has the digits to hold a small entry to five of its own, unless it is zero to rounding.
    is_zero = np.maximum(abs(got.values), size) <= 16 * eps * scale
    floor = np.where(is_zero, 32 * eps * scale, np.minimum(1e-5 * size, 256 * eps * scale))
    return (1e-8 if rtol is None else rtol) * size + floor


def _inexact_values(got: Table, want: Table, scale: float, rtol: float | None) -> Array:
    """Differences also see the error of a solver inside `f`. It is smooth, so no estimate shows it."""
    size = np.nan_to_num(abs(want.values), posinf=0)
    is_zero = abs(got.values) <= size / 10
    if rtol is not None:
        return is_zero * rtol * scale
    allowed = np.where(is_zero, 1e-8 * scale, 1e-6 * size + np.minimum(1e-5 * size, 1e-8 * scale))
    # An entry that just fits float32, and is no round number, was computed in it. No solver explains that.
    digits = np.frexp(got.values.real)[0]
    fits_float32 = (digits * 2**24 % 1 == 0) & (digits * 2**14 % 1 != 0)
    return np.where(fits_float32 & ~is_zero, 0.0, allowed)


class _Pair(NamedTuple):
    answer: Answer
    referee: Answer
    rtol: float | None

    def by_entry(self, view: Callable[[Answer], Table], scale: float = 0.0) -> Verdict:
        got, want = view(self.answer), view(self.referee)
        gap, scale = _gap(got, want), max(scale, want.scale)
        if self.referee.backend is None:
            gap[np.isnan(got.values) & np.isnan(want.values)] = 0.0
        estimated = np.nan_to_num(got.allowance + want.allowance, nan=np.inf)
        if self.answer.warnings or self.referee.warnings:
            estimated = np.minimum(estimated, _LEAST_AGREEMENT * scale)
        allowed = _rounding(got, want, scale, self.rtol) + estimated
        if self.referee.only_evaluates:
            allowed = np.maximum(allowed, _inexact_values(got, want, scale, self.rtol))
        # A referee's estimate already holds its noise.
        for answer in (self.answer,) if self.referee.has_estimates else (self.answer, self.referee):
            allowed = allowed + _noise(answer, view, scale, gap - allowed)
        bad = ~(gap <= allowed) | np.isinf(gap)
        error = float(np.max(gap, initial=0.0)) / (scale or got.scale or 1.0)
        if not bad.any():
            return Verdict(
                error, doubtful=bool((gap > _NARROW_RTOL * abs(want.values) + want.allowance).any())
            )
        excess = np.nan_to_num(gap / np.maximum(allowed, 1e-8 * largest(allowed) + 1e-300), nan=np.inf)
        row, column = map(int, np.unravel_index(np.argmax(np.where(bad, excess, -1)), bad.shape))
        fault = f"{got.entry(row, column)} is {_number(got.values[row, column])}"
        if self.referee is not self.answer:
            fault += f", but {self.referee.label} gives {_number(want.values[row, column])}"
        if np.isfinite(gap[row, column]):
            fault += f" (off by {gap[row, column]:.1e}, allowed {allowed[row, column]:.1e})"
        if bad.size == got.rows.size * got.columns.size > 1:
            fault += f"; {bad.sum()} of {bad.size} entries differ{'s' * int(bad.sum() == 1)}"
        if self.referee.only_evaluates and error < 1e-5 and bad.sum() > 1 and not got.values[bad].all():
            return Verdict(error, fault + ".", "the loose tolerance of a solver in the function.")
        return Verdict(error, fault + ".", likely_cause(got, want, bad))

    def by_direction(self, order: int) -> Verdict:
        """Directions only raise a suspicion. Halving one leads to an entry, which is judged as any other."""
        ours, theirs = self.answer.sketches(order), self.referee.sketches(order)
        got, want = (np.hstack([t.values for t in tables]) for tables in (ours, theirs))
        error = _distance(self.answer, self.referee, order)
        suspicions = list(map(self._suspicion, ours, theirs))
        if max(suspicions) <= 1 and not (self.answer.warnings or self.referee.warnings):
            return Verdict(error, doubtful=True)
        u, v = self.answer.question.directions[int(np.argmax(suspicions))]
        i = self._narrow(u, lambda part: (order, part, v))
        j = self._narrow(v, lambda part: (order, _unit(u, i), part)) if ours[0].name == "hessian" else 0
        scale = max(
            (a.tables[order].scale for a in (self.answer, self.referee) if order in a.tables), default=0.0
        )
        verdict = self.by_entry(
            functools.partial(_piece, order, i, j), scale or largest(want) / len(u) ** 0.5
        )
        if not verdict.fault:
            return Verdict(error, doubtful=True)
        # One entry alone is always off by some factor, so a pattern must show along the directions.
        cause = pattern(got, want) if np.isfinite(got + want).all() and error > 1e-6 else None
        return Verdict(error, verdict.fault, cause or _unless_pattern(verdict.cause))

    def _suspicion(self, got: Table, want: Table) -> float:
        allowed = (got.allowance + want.allowance) / (SAFETY / 4) + 2 * max(got.eps, want.eps) * abs(
            want.values
        )
        return float(np.max(np.nan_to_num(_gap(got, want) / (allowed + 1e-300), nan=np.inf), initial=0.0))

    def _narrow(self, direction: Array, arguments: Callable[[Array], tuple[int, Array, Array]]) -> int:
        def suspicion(span: range) -> float:
            part = np.zeros_like(direction)
            part[span.start : span.stop] = direction[span.start : span.stop]
            got, want = self.answer.along(*arguments(part)), self.referee.along(*arguments(part))
            # The halves are ranked by their differences, since each has an allowance of its own.
            beyond = _gap(got, want) - (got.allowance + want.allowance) / SAFETY
            return float(np.max(np.nan_to_num(beyond, nan=np.inf), initial=-np.inf))

        span = range(len(direction))
        while len(span) > 1:
            span = max(span[: len(span) // 2], span[len(span) // 2 :], key=suspicion)
        return span.start


def _unless_pattern(cause: str | None) -> str | None:
    return None if cause and cause.startswith(("a constant factor", "all zeros")) else cause


def _unit(like: Array, index: int) -> Array:
    vector = np.zeros_like(like)
    vector[index] = 1
    return vector


def _piece(order: int, i: int, j: int, answer: Answer) -> Table:
    """Column `i` of a Jacobian, entry `i, j` of a Hessian, or entry `i` of any other result."""
    point = answer.question.point
    name, rows, columns = answer.question.form(order, answer.backend)
    table = answer.along(order, _unit(point, i), _unit(point, j))
    if columns is POINT and next(spec for _, spec, span in rows.leaves() if i < span.stop).is_complex:
        other = answer.along(order, 1j * _unit(point, i), _unit(point, j))
        table = table._replace(
            values=table.values + 1j * other.values, allowance=table.allowance + other.allowance
        )
    return table._replace(
        name=name, rows=rows, columns=columns, offset=(0, i) if name == "jacobian" else (i, j)
    )


def _noise(answer: Answer, view: Callable[[Answer], Table], scale: float, unexplained: Array) -> Array:
    """How far each entry moves when `x` moves by its rounding or by a fixed step. No result is surer."""
    question, noise = answer.question, np.zeros_like(unexplained)
    # More than this is no rounding but a jump, where a difference between backends is worth knowing.
    most = max(10 * question.eps**0.5, 1e3 * answer.nominal) * max(scale, 1.0)
    wanted = (unexplained > 0) & (unexplained <= most)
    if answer.backend is None or not wanted.any():
        return noise
    coarse, size = answer.nominal > 1e3 * question.eps, abs(question.point)
    step = answer.nominal * np.maximum(size, 1) if coarse else 3 * question.eps * size
    rng, values = np.random.default_rng(1), view(answer).values
    for _ in range(_PROBES):
        nearby = Answer(question.moved(step * question.inputs.random(rng)), answer.backend).run()
        if nearby.exception is None:
            moved = 4 * abs(view(nearby).values - values)
            noise = np.maximum(noise, np.where(moved <= most, moved, 0.0))
        if (noise >= unexplained)[wanted].all():
            break
    return noise


def _number(value: Array) -> str:
    return f"{value:.10g}".replace("nan", "NaN")
