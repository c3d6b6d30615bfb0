"""`Rule`: a function with its derivatives, which a host applies as one operation of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from anydiff._protocol.arrays import Array, Arrays, Spec
from anydiff._protocol.framework import NUMPY, Framework
from anydiff._protocol.registry import loaded_frameworks

Indices: TypeAlias = tuple[int, ...]


class Rule:
    """One call of a wrapped function, from a list of arrays to a list of arrays.

    A host turns it into one operation of its own. `evaluate` is given plain values, of any framework.
    `pushforward` and `pullback` are given the host's arrays, traced or not, and apply further rules to them.
    """

    inline: Framework | None = None
    """The framework, if any, that may trace `evaluate` instead of calling back into it."""
    is_linear = False
    """Whether it is linear in its last arguments, the seeds."""
    is_pure = False
    """Whether it may be evaluated at any numbers, with no effect and no exception."""
    reads_outputs = False
    """Whether its derivatives need `ys`. If not, a host may give an empty list for them."""

    def __init__(self, inputs: Sequence[Spec]) -> None:
        self.inputs = inputs

    def outputs(self) -> Sequence[Spec]:
        """The specs of the results. It does not run the function on any value."""
        raise NotImplementedError

    def evaluate(self, xs: Arrays, active: Indices = ()) -> Arrays:
        """The results, which share no memory with anything else. Derivatives in `active` may follow."""
        raise NotImplementedError

    def evaluate_many(self, xs: Arrays, batched: Indices, count: int) -> Arrays:
        """`evaluate` over the first axis of the inputs that are `batched`."""
        each = [self.evaluate([x[k] if i in batched else x for i, x in enumerate(xs)]) for k in range(count)]
        if not each:
            return [np.zeros((0, *spec.shape), spec.dtype) for spec in self.outputs()]
        return [_stacked(parts) for parts in zip(*each, strict=True)]

    def pushforward(self, host: Framework, xs: Arrays, ys: Arrays, dxs: Arrays) -> Arrays:
        """A tangent or `None` for each output. `dxs` has `None` for zero."""
        raise NotImplementedError

    def pullback(self, host: Framework, xs: Arrays, ys: Arrays, dys: Arrays, wanted: Indices) -> Arrays:
        """A cotangent or `None` for each input, under Re<u, v>. Only the `wanted` ones are computed.

        When just the seeds of a linear rule are wanted, they and `ys` may be `None`.
        """
        raise NotImplementedError

    def batched(self, batched: Indices, count: int) -> Rule:
        """This rule over the first axis of some of its inputs."""
        return Batched(self, batched, count)


def _stacked(parts: Arrays) -> Array:
    framework = next((kind for kind in loaded_frameworks() if kind.owns(type(parts[0]))), NUMPY)
    return framework.namespace(parts[0]).stack(parts)


class Batched(Rule):
    """`rule` over the first axis of the inputs that are `batched`. Every output has that axis."""

    def __init__(self, rule: Rule, batched: Indices, count: int) -> None:
        self._rule, self._batched, self._count = rule, batched, count
        self.inline, self.is_linear, self.reads_outputs = rule.inline, rule.is_linear, rule.reads_outputs
        super().__init__([self._grown(spec) if i in batched else spec for i, spec in enumerate(rule.inputs)])

    def _grown(self, spec: Spec) -> Spec:
        return Spec((self._count, *spec.shape), spec.dtype)

    def outputs(self) -> Sequence[Spec]:
        return list(map(self._grown, self._rule.outputs()))

    def evaluate(self, xs: Arrays, active: Indices = ()) -> Arrays:
        if self.inline and any(self.inline.owns(type(x)) and self.inline.concrete(x) is None for x in xs):
            return self._map(self.inline, self._rule.evaluate, (xs, True))
        return self._rule.evaluate_many(xs, self._batched, self._count)

    def pushforward(self, host: Framework, xs: Arrays, ys: Arrays, dxs: Arrays) -> Arrays:
        def each(xs: Arrays, ys: Arrays, dxs: Arrays) -> Arrays:
            return self._rule.pushforward(host, xs, ys, dxs)

        return self._map(host, each, (xs, True), (ys, False), (dxs, True))

    def pullback(self, host: Framework, xs: Arrays, ys: Arrays, dys: Arrays, wanted: Indices) -> Arrays:
        def each(xs: Arrays, ys: Arrays, dys: Arrays) -> Arrays:
            return self._rule.pullback(host, xs, ys, dys, wanted)

        dxs = self._map(host, each, (xs, True), (ys, False), (dys, False))
        return [
            dx if dx is None or i in self._batched else host.namespace(dx).sum(dx, axis=0)
            for i, dx in enumerate(dxs)
        ]

    def _map(self, host: Framework, f: Callable[..., Arrays], *groups: tuple[Arrays, bool]) -> Arrays:
        """`f(*groups)` under the host's `vmap`. A group marked `True` is like the inputs, the others like outputs."""
        places = [
            (g, i)
            for g, (group, like_inputs) in enumerate(groups)
            for i, a in enumerate(group)
            if a is not None and (i in self._batched or not like_inputs)
        ]

        def one(arrays: Arrays) -> Arrays:
            lists = [list(group) for group, _ in groups]
            for (g, i), a in zip(places, arrays, strict=True):
                lists[g][i] = a
            return f(*lists)

        return host.map(one, [groups[g][0][i] for g, i in places])
