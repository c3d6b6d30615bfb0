"""The rule whose derivatives come from a backend."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

import numpy as np

from anydiff._kernels.linear import Linear
from anydiff._kernels.products import linearize, puller, pusher
from anydiff._kernels.second_order import for_outer
from anydiff._kernels.usage import uncounted
from anydiff._protocol.arrays import Array, Arrays, Flat, Spec
from anydiff._protocol.backend import Backend, Mode
from anydiff._protocol.framework import NUMPY, Framework
from anydiff._protocol.registry import framework_for
from anydiff._protocol.retries import outcome
from anydiff._protocol.rule import Indices, Rule
from anydiff._running.evaluated import isolated, refuse_live
from anydiff._values.arrays import (
    cast,
    convert,
    dense,
    device_beside,
    framework_of,
    is_abstract,
    leading,
    namespace_of,
    owner,
    precision,
    spec_of,
    value_of,
)
from anydiff._wrappers import shapes
from anydiff._wrappers.guard import Guard
from anydiff._wrappers.rule import Derivative, Primal, scatter
from anydiff.errors import UntraceableError

Refine: TypeAlias = Callable[[Linear, Indices, Arrays, Arrays], Linear]
"""`(derivative, active, their arrays, ys) -> the same derivative` in a form that takes fewer passes."""


@dataclasses.dataclass(frozen=True)
class _Restricted:
    """`f` as a `Paired` function of some of its inputs. Its integer outputs are set aside."""

    f: Flat
    xs: Arrays
    active: Indices
    integers: list[Array] = dataclasses.field(default_factory=list)
    """Those of its first run."""

    def __call__(self, moving: Arrays) -> tuple[Arrays, Arrays]:
        xs = list(self.xs)
        for index, x in zip(self.active, moving, strict=True):
            xs[index] = x
        ys = self.f(xs)
        count = sum([spec_of(y).is_inexact for y in ys])
        if not self.integers:
            self.integers.extend(ys[count:])
        return ys[:count], ()


class BackendRule(Primal):
    """The flat function `f`, whose integer outputs come last, differentiated by `backend`.

    `guard` is entered around all that it computes, to put the wrapper's facts on any error.
    """

    checks_repeats = True
    """Whether to make sure that `f` gives the same result when it is run again."""
    refine: Refine | None = None

    def __init__(
        self,
        f: Flat,
        backend: Backend,
        inputs: Sequence[Spec],
        outputs: Callable[[], Sequence[Spec]],
        guard: Guard,
        *,
        compiles: bool = False,
    ) -> None:
        super().__init__(inputs)
        self._f, self._whole, self._backend = f, backend, backend.first_order()
        self._outputs, self._guard = outputs, guard
        self.framework = framework_for(self._backend)
        self.inline = self.framework if self._backend.exact else None
        self._x64 = precision(inputs) == "float64"
        self._jitted: dict[Hashable, Callable[..., Arrays]] | None = {} if compiles else None
        self._repeatable, self._rechecked = compiles or not self._backend.exact, False
        self._values: Arrays | None = None

    def outputs(self) -> Sequence[Spec]:
        return self._outputs()

    def prefers_reverse(self) -> bool:
        modes = self._backend.modes()
        return "reverse" in modes and (self._backend.prefers == "reverse" or "forward" not in modes)

    def evaluate(self, xs: Arrays, active: Indices = ()) -> Arrays:
        return self._compute((), lambda own: self._evaluate(xs, own, active), xs)

    def _evaluate(self, xs: Arrays, own: Arrays, active: Indices) -> Arrays:
        if not active or self._jitted is not None:
            return self._f(own)
        if not self._backend.exact:
            self.remember(xs, active)
            self._values = self._f(own)
            return self._values
        f = _Restricted(self._f, own, active)
        ys, _, linear = linearize(self._backend, f, [own[i] for i in active])
        self.remember(xs, active, linear)
        self._values = ys
        return [*ys, *f.integers]

    def linear(self, point: Arrays, active: Indices, pull_once: bool = False) -> Linear:
        xs = self._own(point)
        f = _Restricted(self._f, xs, active)
        ys, _, linear = linearize(self._backend, f, [xs[i] for i in active], pull_once=pull_once)
        if self.refine:
            linear = self.refine(linear, active, [xs[i] for i in active], ys)
        if not self.checks_repeats:
            return linear
        if (recorded := self._recorded(point)) is not None:
            check_same(ys, recorded, self._backend.exact)
        elif not self._repeatable and not any(map(is_abstract, ys)):
            check_same(ys, self._f(xs), True)
            self._repeatable = True
        return linear

    def _recorded(self, point: Arrays) -> Arrays | None:
        """What the function gave at these very arrays."""
        return self._values if self._memo and all(map(operator.is_, self._memo[0], point)) else None

    def sweep(self, derivative: Derivative, point: Arrays, seeds: Arrays, count: int | None) -> Arrays:
        if self._jitted is None:
            return self._compute((), lambda own: self._sweep(derivative, point, own, count), seeds)
        size, key = derivative.size, (derivative.mode, derivative.given, derivative.wanted, count)
        return self._compute(
            key, lambda own: self._sweep(derivative, own[:size], own[size:], count), [*point, *seeds]
        )

    def _sweep(self, derivative: Derivative, point: Arrays, seeds: Arrays, count: int | None) -> Arrays:
        results = outcome(self._by_tape, derivative, point, seeds, count)
        if not isinstance(results, Exception):
            return results
        if (remedy := self.framework.remedy(results)) is None:
            raise results
        if self._memo:
            self.remember(*self._memo[:2])  # Its tape is the one that failed.
        with remedy():
            return self._by_tape(derivative, point, seeds, count)

    def _by_tape(self, derivative: Derivative, point: Arrays, seeds: Arrays, count: int | None) -> Arrays:
        if self._memo is None and count is None and derivative.mode == "reverse":
            covered, linear = derivative.active, self.linear(point, derivative.active, pull_once=True)
        else:
            covered, linear = self.recall(point, derivative.active)
        return derivative.by(linear, covered, seeds, count, seeds[0])

    def _own(self, arrays: Arrays) -> Arrays:
        framework = self.framework
        if len(arrays) == 1:
            return [convert(arrays[0], framework)]
        own = [a if owner(a) in (framework, NUMPY) else convert(a, framework) for a in arrays]
        if all(owner(a) is framework for a in own):
            return own
        device = device_beside(leading(own), framework)
        return [convert(a, framework, device) for a in own]

    def _compute(self, key: Hashable, run: Flat, arrays: Arrays) -> Arrays:
        """`run` on `arrays` in the backend's framework, with results that are the caller's to keep."""
        framework = self.framework
        with self._guard:
            if any(owner(a) is framework and framework.concrete(a) is None for a in arrays):
                with shapes.known(self._guard.known):
                    return run(self._own(arrays))
            with isolated(self._x64), framework.scope(self._x64, True):
                if self._jitted is None:
                    results = uncounted(run, self._own(list(map(value_of, arrays))))
                    refuse_live(results)
                    return [_released(result) for result in results]
                return self._compiled(key, run, arrays)

    def _compiled(self, key: Hashable, run: Flat, arrays: Arrays) -> Arrays:
        framework, on_numpy = self.framework, False
        assert self._jitted is not None
        if framework.jit_takes_numpy:
            arrays = [a if owner(a) is framework else framework_of(a).export(a) for a in arrays]
            on_numpy = all(owner(a) is NUMPY for a in arrays)
            arrays = arrays if on_numpy else [a if owner(a) else framework.adopt(a) for a in arrays]
        else:
            arrays = self._own(arrays)
        if (compiled := self._jitted.get((key, on_numpy))) is None:
            compiled = self._backend.jit(lambda *own: tuple(run(own)))
            compiled = self._jitted[key, on_numpy] = framework.for_numpy(compiled) if on_numpy else compiled
        results = compiled(*arrays)
        refuse_live(results)
        framework.wait(results)
        return results

    def curvature(self, derivative: Derivative, host: Framework) -> Rule:
        if (
            self._memo
            and (recorded := self._values) is not None
            and self.checks_repeats
            and not self._rechecked
        ):
            self._rechecked = True
            self._compute(
                (), lambda xs: check_same(self._f(xs), recorded, self._backend.exact), self._memo[0]
            )
        shape = derivative.mode, derivative.size, derivative.given, derivative.wanted
        f = functools.partial(_product, self._f, self._whole, self._x64, *shape)
        rule = BackendRule(
            f, self._whole.second_order()[0], derivative.inputs, derivative.outputs, self._guard
        )
        rule.checks_repeats = self.checks_repeats and not self._rechecked
        return rule


def check_same(ys: Arrays, earlier: Arrays, exact: bool) -> Arrays:
    """The function is being run anew for its derivative, which is only right if it is still the same function."""
    pairs = [(value_of(a), value_of(b)) for a, b in zip(ys, earlier, strict=False)]
    pairs = [(a, b) for a, b in pairs if spec_of(a).is_inexact and spec_of(a).size]
    if not pairs:
        return ()
    xp = namespace_of(*pairs[0])  # Only single numbers leave the device.
    scale = max(float(xp.max(xp.where(xp.isfinite(a), xp.abs(a), 0))) for a, _ in pairs)
    for a, b in pairs:
        # A solver that starts from its last result is not quite repeatable, and differences allow for that.
        tolerance = max(float(xp.finfo(a.dtype).eps) ** 0.5, 0 if exact else 1e-4) * scale
        with np.errstate(invalid="ignore"):
            same = xp.all((a == b) | (xp.abs(a - b) <= tolerance) | (xp.isnan(a) & xp.isnan(b)))
        if not same:
            raise UntraceableError(
                "`<f>` gave two results for one input, but here it must be run again for its derivative.",
                "Pass it the random numbers that it uses, and do not change what it reads after calling it.",
            )
    return ()


def _released(a: Array) -> Array:
    """An untraced copy: a tape may hold `a` itself as a residual."""
    framework = framework_of(a)
    return framework.copy(framework.concrete(a))


def _product(
    f: Flat,
    backend: Backend,
    x64: bool,
    mode: Mode,
    size: int,
    given: Indices,
    wanted: Indices,
    arrays: Arrays,
) -> Arrays:
    """The pushforward or pullback of `f`, as a flat function of the point and the seeds for the outer backend."""
    inner, active = backend.second_order()[1], given if mode == "forward" else wanted

    def derive(arrays: Arrays) -> tuple[Arrays, Arrays]:
        point, seeds = arrays[:size], arrays[size:]
        restricted, xs = _Restricted(f, point, active), [point[i] for i in active]
        if mode == "forward":
            ys, _, dys = pusher(inner)(restricted, xs, seeds)
            results, like = [dys[i] for i in wanted], [ys[i] for i in wanted]
        else:
            results, like = (
                list(puller(inner)(restricted, xs, lambda ys: scatter(seeds, given, len(ys)))[2]),
                xs,
            )
        return [cast(a, spec_of(b).dtype) for a, b in zip(dense(results, like), like, strict=True)], ()

    return for_outer(backend, x64, derive, arrays)[0]
