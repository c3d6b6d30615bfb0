"""The derivative of a rule is again a rule, which gives every order."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from anydiff._kernels.linear import OTHER, Linear
from anydiff._protocol.arrays import Array, Arrays, Spec
from anydiff._protocol.backend import Mode
from anydiff._protocol.framework import NUMPY, Framework
from anydiff._protocol.rule import Indices, Rule
from anydiff._values.arrays import add, cast, convert, framework_of, hand_over, leading, owner, zeros
from anydiff._values.placement import host_of


def present(seeds: Arrays) -> Indices:
    return tuple([index for index, seed in enumerate(seeds) if seed is not None])


def scatter(values: Arrays, indices: Sequence[int], length: int) -> list[Array | None]:
    """A list with `values` at `indices` and `None` elsewhere."""
    result: list[Array | None] = [None] * length
    for index, value in zip(indices, values, strict=True):
        result[index] = value
    return result


def apply(rule: Rule, xs: Arrays, host: Framework | None = None, device: object = None) -> Arrays:
    """`rule` at `xs`: one operation of the framework that traces them, or else a plain evaluation for `host`."""
    if tracer := host_of(xs):
        device = tracer.device(leading(xs))
        return tracer.primitive(rule, [x if owner(x) is tracer else convert(x, tracer, device) for x in xs])
    if host is None:
        lead = leading(xs)
        host, device = framework_of(lead), framework_of(lead).device(lead)
    return received(rule.evaluate(xs), host, device)


def received(ys: Arrays, host: Framework | None, device: object = None) -> list[Array]:
    """The results of `evaluate`, as the host's arrays or else NumPy's."""
    return [hand_over(y, host, device) if host else convert(y, NUMPY) for y in ys]


class Primal(Rule):
    """A rule that can give its derivative at a point as a `Linear` map."""

    used: Callable[[], None] | None = None
    """Called each time that its derivative is taken."""
    _memo: tuple[Arrays, Indices, Linear | None] | None = None

    def linear(self, point: Arrays, active: Indices) -> Linear:
        """The derivative from the `active` inputs to the differentiated outputs, on plain values."""
        raise NotImplementedError

    def sweep(self, derivative: Derivative, point: Arrays, seeds: Arrays, count: int | None) -> Arrays:
        """The value of `derivative`, for one seed or for `count` of them."""
        raise NotImplementedError

    def curvature(self, derivative: Derivative, host: Framework) -> Rule:
        """A rule that computes what `derivative` does, and can be differentiated in the point."""
        raise NotImplementedError

    def remember(self, xs: Arrays, active: Indices, linear: Linear | None = None) -> None:
        """Keep the derivative for as long as the host keeps this call, and for these very arrays only."""
        self._memo = xs, active, linear

    def recall(self, point: Arrays, active: Indices) -> tuple[Indices, Linear]:
        """A derivative at `point` and the inputs that it covers, which include `active`."""
        memo = self._memo
        if memo is None or not all(map(operator.is_, memo[0], point)):
            return active, self.linear(point, active)
        if memo[2] is not None and (memo[1] == active or set(memo[1]).issuperset(active)):
            return memo[1], memo[2]
        linear = self.linear(point, active)
        self._memo = memo[0], active, linear
        return active, linear

    def differentiated(self) -> Indices:
        return tuple([index for index, spec in enumerate(self.outputs()) if spec.is_inexact])

    def pushforward(self, host: Framework, xs: Arrays, ys: Arrays, dxs: Arrays) -> Arrays:
        return self._derive(host, "forward", xs, ys, dxs, self.differentiated(), len(self.outputs()))

    def pullback(self, host: Framework, xs: Arrays, ys: Arrays, dys: Arrays, wanted: Indices) -> Arrays:
        return self._derive(host, "reverse", xs, ys, dys, wanted, len(xs))

    def _derive(
        self, host: Framework, mode: Mode, xs: Arrays, ys: Arrays, seeds: Arrays, wanted: Indices, length: int
    ) -> Arrays:
        given = present(seeds)
        if not given or not wanted:
            return [None] * length
        point = [*xs, *ys] if self.reads_outputs else xs
        results = apply(
            Derivative(self, mode, given, wanted),
            [*point, *[seeds[i] for i in given]],
            host,
            host.device(xs[0]),
        )
        return scatter(results, wanted, length)


class Derivative(Rule):
    """The pushforward or pullback of `primal`: from a point and the `given` seeds to the `wanted` results."""

    is_linear = True

    def __init__(self, primal: Primal, mode: Mode, given: Indices, wanted: Indices) -> None:
        self.primal, self.mode, self.given, self.wanted = primal, mode, given, wanted
        self.inline, outputs = primal.inline, primal.outputs()
        self._sources, self._targets = (
            (primal.inputs, outputs) if mode == "forward" else (outputs, primal.inputs)
        )
        point = [*primal.inputs, *outputs] if primal.reads_outputs else primal.inputs
        self.size = len(point)
        """How many of its inputs are the point."""
        self.active = given if mode == "forward" else wanted
        super().__init__([*point, *[self._sources[i] for i in given]])

    def outputs(self) -> Sequence[Spec]:
        return [self._targets[i] for i in self.wanted]

    def evaluate(self, xs: Arrays, active: Indices = ()) -> Arrays:
        if self.primal.used:
            self.primal.used()
        return self.primal.sweep(self, xs[: self.size], xs[self.size :], None)

    def evaluate_many(self, xs: Arrays, batched: Indices, count: int) -> Arrays:
        if batched != tuple(range(self.size, len(xs))) or not count:
            return super().evaluate_many(xs, batched, count)
        if self.primal.used:
            self.primal.used()
        return self.primal.sweep(self, xs[: self.size], xs[self.size :], count)

    def by(
        self, linear: Linear, covered: Indices, seeds: Arrays, count: int | None, like: Array
    ) -> list[Array]:
        """Its results from `linear`, which maps the inputs in `covered` to the differentiated outputs."""
        sides = (covered, self.primal.differentiated())
        sources, targets = sides if self.mode == "forward" else sides[::-1]
        if sources != self.given:
            spread = scatter(seeds, self.given, len(self._sources))
            seeds = [spread[i] for i in sources]
        results = (
            linear.apply(self.mode, seeds) if count is None else linear.apply_many(self.mode, seeds, count)
        )
        if targets != self.wanted:
            results = [results[targets.index(i)] for i in self.wanted]
        lead = () if count is None else (count,)
        return [
            zeros(Spec(lead + spec.shape, spec.dtype), like) if result is None else cast(result, spec.dtype)
            for result, spec in zip(results, self.outputs(), strict=True)
        ]

    def pushforward(self, host: Framework, xs: Arrays, ys: Arrays, dxs: Arrays) -> Arrays:
        results = self._again(host, self.mode, xs, dxs[self.size :], self.given, self.wanted)
        if present(dxs[: self.size]):
            moved = [*dxs[: self.size], *[None] * len(self.given)]
            results = list(
                map(add, results, self.primal.curvature(self, host).pushforward(host, xs, ys, moved))
            )
        return results

    def pullback(self, host: Framework, xs: Arrays, ys: Arrays, dys: Arrays, wanted: Indices) -> Arrays:
        results: list[Array | None] = [None] * len(xs)
        if of_point := tuple([i for i in wanted if i < self.size]):
            results[:] = self.primal.curvature(self, host).pullback(host, xs, ys, dys, of_point)
        if of_seeds := [i for i in wanted if i >= self.size]:
            targets = tuple([self.given[i - self.size] for i in of_seeds])
            found = self._again(host, OTHER[self.mode], xs, dys, self.wanted, targets)
            for i, result in zip(of_seeds, found, strict=True):
                results[i] = result
        return results

    def _again(
        self, host: Framework, mode: Mode, xs: Arrays, seeds: Arrays, given: Indices, wanted: Indices
    ) -> Arrays:
        """The first derivative at the same point: it is its own derivative in the seeds."""
        kept = present(seeds)
        if not kept:
            return [None] * len(wanted)
        rule = Derivative(self.primal, mode, tuple([given[i] for i in kept]), wanted)
        return apply(rule, [*xs[: self.size], *[seeds[i] for i in kept]], host, host.device(xs[0]))
