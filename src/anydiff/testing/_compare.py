"""`compare` and `assert_agree`: holding every backend to one referee."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from anydiff._calls.operation import Keywords
from anydiff._calls.operators import Function
from anydiff._calls.prepare import operation_of
from anydiff._protocol import registry
from anydiff._protocol.backend import Backend
from anydiff._protocol.registry import BackendSpec
from anydiff._values.arguments import read_arguments
from anydiff.errors import UnsupportedInputError
from anydiff.testing._answer import Answer
from anydiff.testing._judge import Verdict, judge
from anydiff.testing._question import Plain, Question
from anydiff.testing._referee import arbitrated, best_of, known
from anydiff.testing._report import Report, insist, row_for


def compare(
    op: Function,
    f: Function,
    backends: Iterable[BackendSpec],
    x: Any,
    /,
    *args: Any,
    has_aux: bool = False,
    kwargs: Keywords = None,
    expected: Any = None,
    rtol: float | None = None,
    prepared: bool = False,
) -> Report:
    """Run `op(f, backend, x, *args)` on each backend, and report whether the results agree.

    The referee is `expected`, or else the best finite differences among `backends`, or else one of the exact
    backends. Tolerances follow the dtype and the referee's error estimate. `aux` is not compared.

    Args:
        op: One of anydiff's operators. Its seed, if it takes one, is the first of `args`.
        f: The function.
        backends: Backends or specs. One that raises makes a failed row.
        x: The point.
        *args: What else the operator takes.
        has_aux: Passed to the operator.
        kwargs: Passed to the operator.
        expected: What the operator should return. It counts as one of the two results that are needed.
        rtol: Replaces the relative tolerance of an entry: 1e-8, 1e-6 against differences, 3e-5 in float32.
        prepared: Run each backend through `prepare`, so that what is checked is the compiled code.

    >>> import anydiff as ad, numpy as np
    >>> ad.testing.compare(ad.gradient, lambda x: (x**3).sum(), ["autograd", "finitediff"], np.ones(3)).ok
    True
    """
    operator = operation_of(op, f, Plain(), has_aux).operator
    read_arguments(x, args, kwargs, seeded=operator.seeded)
    if rtol is not None and not (isinstance(rtol, numbers.Real) and 0 <= rtol < 1):
        raise UnsupportedInputError(f"rtol={rtol!r} is no tolerance.", "Pass a number from 0 up to 1.")
    question = Question(op, f, x, args, has_aux, kwargs)
    answers = [Answer(question, backend).run(prepared=prepared) for backend in listed(backends)]
    results = [answer for answer in answers if answer.exception is None]
    verdicts: dict[Answer, Verdict] = {}
    objection = note = ""
    if results:
        referee = known(question, expected) if expected is not None else best_of(results)
        verdicts = _verdicts(results, referee, rtol)
        if expected is None and not referee.has_estimates and any(v.fault for v in verdicts.values()):
            other = arbitrated(question, results, rtol)
            again = _verdicts(results, other, rtol) if other else {}
            if other and any(v.fault for v in again.values()):  # It may move the blame, but not lift it.
                referee, verdicts = other, again
        note = f"The referee is {referee.label}."
        if any(order not in answer.tables for answer in results for order in operator.keep):
            note += " As x is large, some results were taken along random directions only."
    if len(results) + (expected is not None) < 2:
        objection, note = "Fewer than two results, so nothing was compared. Add a backend or `expected=`.", ""
    return Report(str(question), "backend", [row_for(a, verdicts.get(a)) for a in answers], objection, note)


def assert_agree(
    op: Function,
    f: Function,
    backends: Iterable[BackendSpec],
    x: Any,
    /,
    *args: Any,
    has_aux: bool = False,
    kwargs: Keywords = None,
    expected: Any = None,
    rtol: float | None = None,
    prepared: bool = False,
) -> Report:
    """`compare`, which raises an `AssertionError` unless the report is `ok`. The error holds it as `.report`.

    >>> import anydiff as ad
    >>> report = ad.testing.assert_agree(ad.derivative, lambda t: t**3, ["autograd"], 2.0, expected=12.0)
    """
    __tracebackhide__ = True
    options: dict[str, Any] = {
        "has_aux": has_aux,
        "kwargs": kwargs,
        "expected": expected,
        "rtol": rtol,
        "prepared": prepared,
    }
    return insist(compare(op, f, backends, x, *args, **options))


def listed(backends: Any) -> list[Backend]:
    alone = isinstance(backends, (str, Mapping)) or not isinstance(backends, Iterable)
    return [registry.backend(spec) for spec in ([backends] if alone else backends)]


def _verdicts(results: Sequence[Answer], referee: Answer, rtol: float | None) -> dict[Answer, Verdict]:
    verdicts = {answer: judge(answer, referee, rtol) for answer in results}
    # A rough referee could pass exact backends that differ among themselves.
    exact = [a for a in results if not verdicts[a].fault and not a.only_evaluates and not a.has_estimates]
    if len(exact) > 1 and referee not in exact and referee.backend is not None:
        nearest = min(exact, key=lambda answer: verdicts[answer].error)
        for answer in exact:
            if answer is not nearest and (verdict := judge(answer, nearest, rtol)).fault:
                verdicts[answer] = verdict
    return verdicts
