"""A wrapped function's own rules as a backend, so that they run with no framework around them."""

from __future__ import annotations

import dataclasses
from typing import Any

from anydiff._backend import Backend, Linearization, Mode
from anydiff._framework import Arrays, Flat, Framework
from anydiff._operators import Keywords
from anydiff._rules.guard import Guard
from anydiff._rules.rule import received
from anydiff._rules.wrapper import Call, Wrapper
from anydiff._values.arrays import precision, spec_of
from anydiff._values.call import read_call
from anydiff._values.home import at_home, home_of
from anydiff._values.layout import read_input
from anydiff.testing._question import Plain


class _Host(Framework):
    """NumPy, with the backend that `implicit` takes from its host."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def host(self) -> Backend:
        return self._backend


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Given(Plain):
    """For the call `g(x, *args, **kwargs)` and others like it: the derivative that `g` gives in one mode."""

    g: Wrapper
    x: Any
    args: tuple[Any, ...]
    kwargs: Keywords
    mode: Mode
    host: Backend

    def __str__(self) -> str:
        return "the rule"

    def pushforward(self, f: Flat, xs: Arrays, dxs: Arrays) -> tuple[Arrays, Arrays]:
        return f(xs), self._map(xs)(dxs)

    def pullback(self, f: Flat, xs: Arrays) -> tuple[Arrays, Flat]:
        return f(xs), self._map(xs)

    def linearize(self, f: Flat, xs: Arrays) -> Linearization:
        ys, apply = f(xs), self._map(xs)
        return (ys, apply, None) if self.mode == "forward" else (ys, None, apply)

    def _map(self, xs: Arrays) -> Flat:
        g, host, active = self.g, _Host(self.host), tuple(range(len(xs)))
        layout, own = read_input(self.x, detach_models=True)
        home = home_of(own[: len(xs)])._replace(real=precision(map(spec_of, xs)))
        template, arrays = read_call(layout.fill([*xs, *own[len(xs) :]]), self.args, self.kwargs)
        template, arrays = at_home(template, arrays, home, home.framework)
        arrays = received(arrays, None)
        guard = Guard(g._f, g._title, g._backend)
        guard.x = template.x
        rule, _ = g._build(Call(template, list(map(spec_of, arrays)), home, None, guard, None), arrays)
        with home.framework.scope(home.wide, True):
            ys = received(rule.evaluate(arrays, active), None)
        floats = sum(spec_of(y).is_inexact for y in ys)

        def apply(seeds: Arrays) -> Arrays:
            with home.framework.scope(home.wide, True):
                if self.mode == "forward":
                    return rule.pushforward(host, arrays, ys, _padded(seeds, len(arrays)))[:floats]
                return rule.pullback(host, arrays, ys, _padded(seeds, len(ys)), active)[: len(xs)]

        return apply


def _padded(seeds: Arrays, length: int) -> Arrays:
    return [*seeds, *[None] * (length - len(seeds))]
