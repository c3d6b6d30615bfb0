"""`check_backend`: the scenarios on one backend, prepared and not."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from anydiff._namespace.complete import PRIMITIVES
from anydiff._protocol import registry
from anydiff._protocol.backend import Backend
from anydiff._protocol.framework import Framework
from anydiff._protocol.registry import BackendSpec, framework_for
from anydiff._protocol.retries import outcome
from anydiff._values import tree
from anydiff._values.arrays import eps_of, framework_of, spec_of
from anydiff._values.describe import describe, locate
from anydiff._values.layout import read_input
from anydiff._values.leaves import as_array, is_scalar_list
from anydiff.errors import PerformanceWarning, UnsupportedInputError, UnsupportedOutputError, UntraceableError
from anydiff.testing import _scenarios
from anydiff.testing._answer import Answer
from anydiff.testing._arrays import is_sparse, joined, widened
from anydiff.testing._judge import Verdict, judge
from anydiff.testing._promises import Promise, promises
from anydiff.testing._question import Question
from anydiff.testing._referee import known
from anydiff.testing._report import Report, Row, insist, row_for
from anydiff.testing._scenarios import Scenario

_CUT_ADVICE = "Make the framework's `runner` watch for cuts, or set `Framework.leaks`."


def check_backend(backend: BackendSpec, scenarios: Iterable[Scenario] | None = None) -> Report:
    """Run the conformance suite, or just `scenarios`, on `backend`, or raise `AssertionError`.

    Each scenario runs once directly and once prepared at another point. Its result must have the right
    numbers, structure and precision, and `x` must be left as it was. An exact backend is also tried on each
    primitive, portable code, plain NumPy, cut traces and wrapped functions. It may refuse what it does not
    claim to have, which the report names. The error holds the report as `.report`.

    >>> import anydiff as ad
    >>> ad.testing.check_backend(ad.Autograd()).ok
    True
    """
    __tracebackhide__ = True
    config = registry.backend(backend)
    for part in config.second_order():
        framework_for(part)  # A missing package is one error, not one for each row.
    chosen = _scenarios.scenarios() if scenarios is None else scenarios
    checks = [Promise(s, "operator", prepared=prepared) for s in chosen for prepared in (False, True)]
    missing = ""
    if scenarios is None and all(part.exact for part in config.second_order()):
        checks += promises(config)
        missing = _missing_primitives(framework_for(config.first_order()))
    with warnings.catch_warnings(action="ignore", category=PerformanceWarning):
        rows = [_run(config, promise) for promise in checks]
    lacking = dict.fromkeys(
        row._label.removesuffix(" (missing)") for row in rows if "(missing)" in row._label
    )
    note = f"Missing: {'; '.join(lacking)}." if lacking else ""
    objection = missing if rows else "There was no scenario."
    return insist(Report(f"scenarios on {config}", "scenario", rows, objection, note))


def _overrides(framework: Framework, method: str) -> bool:
    return getattr(type(framework), method) is not getattr(Framework, method)


def _missing_primitives(framework: Framework) -> str:
    """The complaint about its namespace, if any."""
    xp = outcome(lambda: framework.namespace(framework.adopt(np.zeros(3))))
    names = [] if isinstance(xp, Exception) else [name for name in PRIMITIVES if not hasattr(xp, name)]
    return f"The namespace of {framework.name} lacks these primitives: {', '.join(names)}." if names else ""


def _run(backend: Backend, promise: Promise) -> Row:
    s, framework = promise.scenario, framework_for(backend.first_order())
    if promise.native and not isinstance(x := outcome(framework.adopt, s.x), Exception):
        s = dataclasses.replace(s, x=x)
    question = Question(s.op, s.f, s.x, s.args, s.has_aux, s.kwargs)
    before, label = question.point, s.name + ", prepared" * promise.prepared
    answer = Answer(question, backend).run(_elsewhere(question) if promise.prepared else None)
    if answer.exception:
        row = row_for(answer, None, label)
        if excuse := _excuse(framework, promise, question, answer.exception):
            return dataclasses.replace(row, ok=True, _label=f"{label} ({excuse})", _details=())
        return row
    layout, arrays = read_input(s.x)
    if not np.array_equal(joined(arrays[: layout.active]), before, equal_nan=True):
        return row_for(answer, Verdict(np.nan, "It changed the caller's x."), label)
    verdict = judge(answer, known(question, s.expected))
    if not verdict.fault:
        result, expected = answer.result, s.expected
        fault = _misshapen(question, question.without_aux(result), question.without_aux(expected))
        if s.has_aux and not fault and not _same(result[1], expected[1], question.eps):
            fault = f"aux is {result[1]!r} where {expected[1]!r} belongs."
        verdict = verdict._replace(fault=fault)
    elif promise.kind == "cut":
        verdict = verdict._replace(cause=f"a value left the trace unnoticed. {_CUT_ADVICE}")
    return row_for(answer, verdict, label)


def _elsewhere(question: Question) -> Question:
    """A point to prepare at. A model cannot be moved without changing its type."""
    return question.moved(question.point / 64) if question.without_models() is question else question


def _excuse(framework: Framework, promise: Promise, question: Question, error: Exception) -> str:
    """How to mark a row whose `error` is allowed."""
    if isinstance(error, (UnsupportedInputError, UnsupportedOutputError)):
        is_complex = any(spec.is_complex for spec in (*question.inputs.specs, *question.output().specs))
        return "refused" if is_complex else ""
    if isinstance(error, UntraceableError) and promise.kind == "cut":
        return "refused"
    if isinstance(error, UntraceableError) and error._wrapper and not _overrides(framework, "primitive"):
        return "missing"
    # A tracer that relies on NumPy's dispatch has never claimed to support all of it.
    return "missing" if promise.kind != "operator" and not _overrides(framework, "namespace") else ""


def _misshapen(question: Question, result: Any, expected: Any) -> str:
    """What is wrong with the result apart from its numbers."""
    placement, wanted = framework_of(read_input(question.x)[1][0]), question.by_order(expected)
    precisions = {eps_of([spec]) for spec in question.inputs.specs}
    for order, got in question.by_order(result).items():
        want = wanted[order]
        if is_sparse(got) or is_sparse(want):
            continue
        name, (leaves, structure) = question.form(order)[0], tree.flatten(got)
        if structure != tree.flatten(want, is_scalar_list)[1]:
            return f"{name} is {describe(got)} where {describe(want)} belongs."
        for path, leaf in zip(tree.paths(structure), leaves, strict=True):
            if (a := as_array(leaf)) is None or not spec_of(a).is_inexact:
                continue
            if a is not leaf or framework_of(a) is not placement or eps_of([spec_of(a)]) not in precisions:
                return (
                    f"{locate(name, path)} is a {type(leaf).__name__} of {describe(leaf)}, but x is "
                    f"{placement.name}'s {question.layout}."
                )
    return ""


def _same(got: Any, want: Any, eps: float) -> bool:
    (ours, structure), (theirs, wanted) = (tree.flatten(value, is_scalar_list) for value in (got, want))

    def same(a: Any, b: Any) -> bool:
        if as_array(a) is None or as_array(b) is None:
            return type(a) is type(b) and bool(a == b)
        a, b = widened(as_array(a)), widened(as_array(b))
        return a.shape == b.shape and np.allclose(a, b, rtol=eps**0.5, atol=eps**0.75)

    return structure == wanted and all(map(same, ours, theirs))
