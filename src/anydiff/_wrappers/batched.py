"""A rule under `vmap`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from anydiff._protocol.framework import Arrays, Framework, Spec
from anydiff._values.arrays import is_abstract, namespace_of, owner
from anydiff._wrappers.rule import Indices, Rule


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
        if self.inline and any(owner(x) is self.inline and is_abstract(x) for x in xs):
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
            dx if dx is None or i in self._batched else namespace_of(dx).sum(dx, axis=0)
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
