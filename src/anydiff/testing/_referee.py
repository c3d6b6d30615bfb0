"""The answer that the others are held to: the user's own, or the most trustworthy of the backends'."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from anydiff.errors import TangentMismatchError
from anydiff.testing._answer import Answer
from anydiff.testing._arrays import is_narrow, largest
from anydiff.testing._judge import judge
from anydiff.testing._question import Question
from anydiff.testing._table import MisfitError
from anydiff_finitediff import FiniteDiff


def known(question: Question, expected: Any) -> Answer:
    """The answer that the user gave, with or without `aux`."""
    answer = Answer(question, None, "`expected`")
    if question.has_aux and isinstance(expected, tuple) and len(expected) == 2:
        with contextlib.suppress(MisfitError):
            answer.tables = question.tables(expected[0])
    try:
        answer.tables = answer.tables or question.tables(expected)
    except MisfitError as error:
        answer.exception = TangentMismatchError(
            f"`expected` does not fit the result: {error}.", "Give it as the operator returns it."
        )
    return answer


def sharpened(answer: Answer) -> Answer:
    """Differences taken again in float64, if `x` is narrower and `f` is the better for it."""
    if not is_narrow(answer.question.eps):
        return answer
    wide = Answer(answer.question.widened(), answer.backend, f"{answer.label} in float64").run()
    if wide.exception or wide.has_nan():
        return answer
    return wide if answer.exception or _doubt(wide) <= _doubt(answer) else answer


def _doubt(answer: Answer) -> float:
    order = answer.question.operator.order
    return largest((answer.tables.get(order) or answer.sketches(order)[0]).allowance)


def best_of(results: Sequence[Answer]) -> Answer:
    """Differences come first, as they use no rule and no trace."""

    def rank(answer: Answer) -> tuple[bool, ...]:
        return answer.has_nan(), not answer.only_evaluates, not answer.has_estimates

    best = min(results, key=rank)
    return sharpened(best) if best.only_evaluates and len(results) > 1 else best


def arbitrated(question: Question, results: Sequence[Answer], rtol: float | None) -> Answer | None:
    """When results differ and none knows its own error, adaptive differences say which to believe."""
    if any(getattr(a.backend and a.backend.first_order(), "bounds", None) for a in results):
        return None
    arbiter = sharpened(Answer(question, FiniteDiff()).run())
    if arbiter.exception or arbiter.has_nan():
        return None
    if not (finite := [answer for answer in results if not answer.has_nan()]):
        return arbiter
    candidates = [sharpened(answer) if answer.only_evaluates else answer for answer in finite]
    return min(candidates, key=lambda answer: np.nan_to_num(judge(answer, arbiter, rtol).error, nan=np.inf))
