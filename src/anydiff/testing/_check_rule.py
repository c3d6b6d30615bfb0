"""`check_rule`: a wrapped function's derivatives against its values."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from anydiff._calls.operation import Keywords
from anydiff._calls.operators import Function, jacobian, pullback, pushforward
from anydiff._protocol import registry
from anydiff._protocol.backend import Backend, Mode
from anydiff._protocol.registry import BackendSpec
from anydiff._values.describe import name_and_place
from anydiff._values.layout import Layout
from anydiff._wrappers.wrapper import Wrapper
from anydiff.errors import BackendConfigError, BackendUnavailableError, UnsupportedInputError
from anydiff.testing._answer import Answer
from anydiff.testing._given import Given, differences_for, own_modes, unwrapped
from anydiff.testing._judge import judge
from anydiff.testing._question import Question
from anydiff.testing._referee import sharpened
from anydiff.testing._report import Report, Row, insist, row_for
from anydiff.testing._table import Axis
from anydiff_finitediff import FiniteDiff

_OPERATORS: dict[Mode, Function] = {"forward": pushforward, "reverse": pullback}
_MOST_ENTRIES = 64
"""Up to this many in `x` and in `y`, the whole Jacobian is checked, which shows a fault's cause."""


def check_rule(
    g: Function,
    x: Any,
    /,
    *args: Any,
    order: int = 2,
    backend: BackendSpec | None = None,
    kwargs: Keywords = None,
) -> Report:
    """Check a wrapped function's derivatives at `g(x, *args, **kwargs)`, or raise `AssertionError`.

    The pushforward is held to finite differences of `g`'s values, the pullback to their adjoint, and each
    must be linear in its seed. None of that needs a framework. Second order differentiates the rules on an
    exact backend, against differences of the rules. The error holds the report as `.report`.

    Args:
        g: What `custom_rule`, `implicit` or `DifferentiateWith` returned; also as a method.
        x: The point. Choose one with no symmetry, where `g` is smooth.
        *args: The other arguments of `g`.
        order: 1 or 2.
        backend: The exact backend for second order. By default, an installed one that can run the rules.
        kwargs: The keywords of `g`.

    >>> import anydiff as ad, math
    >>> exp = ad.custom_rule(math.exp)
    >>> @exp.def_pullback
    ... def _(x, y, dy):
    ...     return y * dy
    >>> ad.testing.check_rule(exp, 0.5).ok
    True
    """
    __tracebackhide__ = True
    if order not in (1, 2):
        raise UnsupportedInputError(f"check_rule has no order={order!r}.", "Pass 1 or 2.")
    host = None if backend is None else registry.backend(backend)
    if order == 2 and host is not None and not host.first_order().exact:
        raise BackendConfigError(
            f"{host} only evaluates a wrapped function, so it cannot check a rule at second order.",
            "Pass an exact backend, or order=1.",
            backend=host,
        )
    check = _Check(*unwrapped(g, kwargs), x, args, host)
    # At first order the rules run directly, on no backend that the user could name.
    rows, note = [dataclasses.replace(row, backend=None) for row in check.first_order()], ""
    if order == 2 and all(row.ok for row in rows):
        rows += check.second_order()
        if any(row.exception for row in rows):
            note = "If the rules are not meant to be differentiated, pass order=1."
    title = f"rules of {name_and_place(check.g)} at {check.layout}"
    return insist(Report(title, "check", rows, note=note))


class _Check:
    def __init__(
        self, g: Wrapper, kwargs: Keywords, x: Any, args: tuple[Any, ...], host: Backend | None
    ) -> None:
        self.g, self._x, self._args, self._kwargs, self._host = g, x, args, kwargs, host
        self._whole = Question(jacobian, g, x, args, kwargs=kwargs)
        self.layout = self._whole.layout
        self._sources: dict[Mode, Layout] = {"forward": self.layout, "reverse": self._whole.output()}
        self._modes = own_modes(g)
        self._rng = np.random.default_rng(0)
        self._differences = differences_for(g)

    def _given(self, mode: Mode, x: Any) -> Given:
        return Given(self.g, x, self._args, self._kwargs, mode, self._host or FiniteDiff())

    def _seeded(self, mode: Mode, vector: Any = None) -> Question:
        seed = self._seed(self._sources[mode], vector)
        return Question(_OPERATORS[mode], self.g, self._x, (seed, *self._args), kwargs=self._kwargs)

    def _seed(self, layout: Layout, vector: Any = None) -> Any:
        axis = Axis.of(layout)
        return layout.tangent(axis.cut(axis.random(self._rng) if vector is None else vector))

    def _referee(self, question: Question) -> Answer:
        return sharpened(Answer(question, self._differences).run())

    def first_order(self) -> Iterator[Row]:
        sizes = [Axis.of(layout).size for layout in self._sources.values()]
        small = max(sizes) <= _MOST_ENTRIES and not np.iscomplexobj(self._whole.point)
        shared = self._referee(self._whole) if small else None
        for mode in self._modes:
            question = self._whole if small else self._seeded(mode)
            answer = Answer(question, self._given(mode, self._x)).run()
            name = _OPERATORS[mode].__name__
            label = f"{name} against {'differences' if mode == 'forward' else 'the adjoint of differences'}"
            yield _row(answer, shared or self._referee(question), label)
            if answer.exception is None:
                yield self._linearity(mode, f"{name} is linear")

    def _linearity(self, mode: Mode, label: str) -> Row:
        """Opposite signs and large weights show `abs`, clipping and a seed that is ignored."""
        axis, given = Axis.of(self._sources[mode]), self._given(mode, self._x)
        u = axis.random(self._rng)
        v = -u * self._rng.integers(5, 9, len(u)) / 8
        answers = [Answer(self._seeded(mode, seed), given).run() for seed in (u, v, 64 * v + 16 * u)]
        mixture = Answer(answers[2].question, None, "the same mixture of its results for two seeds")
        if failed := [answer for answer in answers if answer.exception]:
            return row_for(failed[0], None, label)
        a, b = answers[0].tables[1], answers[1].tables[1]
        allowance = 64 * (a.allowance + b.allowance + 256 * a.eps * (a.scale + b.scale))
        mixture.tables[1] = a._replace(values=64 * b.values + 16 * a.values, allowance=allowance)
        verdict = judge(answers[2], mixture)._replace(cause="the rule is not linear in its seed.")
        return dataclasses.replace(row_for(answers[2], verdict, label), _answer=None)

    def second_order(self) -> list[Row]:
        hosts = [self._host] if self._host else _installed_hosts()
        cases = []
        for inner in self._modes:
            seed = self._seed(self._sources[inner])
            target = self._sources["reverse" if inner == "forward" else "forward"]
            for op, layout in ((pushforward, self.layout), (pullback, target)):
                label = f"second order: {op.__name__} of the {_OPERATORS[inner].__name__}"
                ask = functools.partial(self._again, op, self._seed(layout), inner, seed)
                cases.append((label, ask, self._referee(ask(None))))
        attempts = []
        for host in hosts:
            rows = [
                _row(Answer(ask(host), host).run(), referee, f"{label}, {host}")
                for label, ask, referee in cases
            ]
            if not any(row.exception for row in rows):
                return rows
            attempts.append(rows)
        return attempts[0]

    def _again(self, op: Function, outer_seed: Any, mode: Mode, seed: Any, host: Backend | None) -> Question:
        """The derivative of one rule's result in `x`. With no `host`, the rule is run directly."""

        def derivative(x: Any) -> Any:
            backend = host or self._given(mode, x)
            return _OPERATORS[mode](self.g, backend, x, seed, *self._args, kwargs=self._kwargs)

        return Question(op, derivative, self._x, (outer_seed,))


def _row(answer: Answer, referee: Answer, label: str) -> Row:
    if answer.exception:
        return row_for(answer, None, label)
    verdict = judge(answer, referee)
    answer.warnings += referee.warnings
    return row_for(answer, verdict, label)


def _installed_hosts() -> list[Backend]:
    """The exact backends; first those already imported, and of those the ones that compile nothing."""
    hosts = [backend for backend in registry.available_backends() if backend.exact and backend.by_default]
    if not hosts:
        raise BackendUnavailableError(
            "First order is right, but second order needs an exact backend and none is installed.",
            'Pass order=1, or install one with: pip install "anydiff[autograd]"',
        )
    return sorted(hosts, key=lambda b: (b.requires not in sys.modules, b.compiles() != "never", b.name))
