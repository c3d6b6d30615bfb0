"""A wrapped function's own rules as a backend, so that they run with no framework around them.

This is the only file of the kit that looks inside a `Wrapper`.
"""

from __future__ import annotations

import dataclasses
import functools
import types
from typing import Any

from anydiff._calls.operation import Keywords
from anydiff._protocol.arrays import Arrays, Flat
from anydiff._protocol.backend import Backend, Linearization, Mode
from anydiff._protocol.framework import Framework
from anydiff._values.arguments import holds_numpy, read_arguments
from anydiff._values.arrays import precision, spec_of
from anydiff._values.describe import a_type
from anydiff._values.layout import read_input
from anydiff._values.placement import place, placement_of
from anydiff._wrappers.custom_rule import CustomRule
from anydiff._wrappers.guard import Guard
from anydiff._wrappers.rule import received
from anydiff._wrappers.wrapper import Wrapper, WrapperCall
from anydiff.errors import UnsupportedInputError
from anydiff.testing._question import Plain
from anydiff_finitediff import FiniteDiff


def unwrapped(g: Any, kwargs: Keywords) -> tuple[Wrapper, Keywords]:
    if isinstance(g, functools.partial) and not g.args:
        return unwrapped(g.func, {**g.keywords, **(kwargs or {})})
    if isinstance(g, types.MethodType) and isinstance(
        wrapper := getattr(g.__func__, "__self__", None), Wrapper
    ):
        return wrapper._bound(lambda f: types.MethodType(f, g.__self__)), kwargs
    if not isinstance(g, Wrapper):
        raise UnsupportedInputError(
            f"check_rule got {a_type(g)}, which has no rule of its own.",
            "Pass what `custom_rule`, `implicit` or `DifferentiateWith` returned. For any other function, "
            "use `assert_agree` with an exact backend and FiniteDiff().",
        )
    return g, kwargs


def own_modes(g: Wrapper) -> list[Mode]:
    """The modes to check. A rule that is derived from the other has nothing of its own to get wrong."""
    given = g._rules if isinstance(g, CustomRule) else {}
    modes: list[Mode] = ["forward", "reverse"]
    return [mode for mode in modes if mode in given or not given]


def differences_for(g: Wrapper) -> Backend:
    """The referee keeps to any bounds that the function's own differences have."""
    own = getattr(g, "_inner", None)
    return FiniteDiff(bounds=own.bounds) if isinstance(own, FiniteDiff) else FiniteDiff()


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
        placement = placement_of(own[: len(xs)])._replace(real=precision(map(spec_of, xs)))
        arguments, arrays = read_arguments(layout.fill([*xs, *own[len(xs) :]]), self.args, self.kwargs)
        arguments, arrays = place(arguments, arrays, placement, placement.framework)
        is_numpy = holds_numpy([*own, *arrays], ())
        arrays = received(arrays, None)
        guard = Guard(g._f, g._title, g._backend)
        guard.x = arguments.x
        rule, _ = g._build(
            WrapperCall(arguments, list(map(spec_of, arrays)), placement, None, guard, None, is_numpy), arrays
        )
        with placement.framework.scope(placement.x64, True):
            ys = received(rule.evaluate(arrays, active), None)
        floats = sum(spec_of(y).is_inexact for y in ys)

        def apply(seeds: Arrays) -> Arrays:
            with placement.framework.scope(placement.x64, True):
                if self.mode == "forward":
                    return rule.pushforward(host, arrays, ys, _padded(seeds, len(arrays)))[:floats]
                return rule.pullback(host, arrays, ys, _padded(seeds, len(ys)), active)[: len(xs)]

        return apply


def _padded(seeds: Arrays, length: int) -> Arrays:
    return [*seeds, *[None] * (length - len(seeds))]
