"""autograd as a host: a rule is one node of its graph, with one more to pick each output."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from autograd.extend import Box, VSpace, defjvp_argnums, defvjp_argnums, vspace

from anydiff.extend import Array, Arrays, Rule, received
from anydiff_autograd._framework import AUTOGRAD
from anydiff_autograd._internals import new_box
from anydiff_autograd._transforms import conjugate, fitted


def bind(rule: Rule, xs: Arrays, active: tuple[int, ...] = ()) -> Arrays:
    boxes = {i: x for i, x in enumerate(xs) if isinstance(x, Box)}
    if not boxes:
        return received(rule.evaluate(xs, active), None)
    level = max(box._trace for box in boxes.values())
    top = {i: box for i, box in boxes.items() if box._trace == level}
    values = [fitted(top[i]._value) if i in top else x for i, x in enumerate(xs)]
    ys = bind(rule, values, tuple(sorted({*active, *top})))
    parents = tuple([box._node for box in top.values()])
    make = type(parents[0])
    hub = make(ys, _apply, values, {"rule": rule}, tuple(top), parents)
    return [
        new_box(y, level, make(y, _pick, (ys,), {"index": i}, (0,), (hub,))) if y.dtype.kind in "fc" else y
        for i, y in enumerate(ys)
    ]


def _apply() -> None:
    """Names the rule's node in autograd's tables."""


def _pick() -> None:
    """Names an output's node in autograd's tables."""


class _Seeds(dict[int, Array]):
    """Cotangents by output. Those of unused outputs are absent, where a tuple's would be dense zeros."""


class _SeedSpace:
    def __init__(self, value: _Seeds) -> None:
        pass

    def add(self, a: _Seeds, b: _Seeds) -> _Seeds:
        return _Seeds({**a, **b})  # Each output has one node, so no index comes twice.

    mut_add = add


def _like(a: Array | None, primal: Array) -> Array:
    return vspace(primal).zeros() if a is None else a


def _seed(a: Array | None, primal: Array) -> Array | None:
    a = fitted(a)
    return a if a is None or a.dtype == primal.dtype else AUTOGRAD.astype(a, primal.dtype.name)


def _apply_vjp(
    argnums: tuple[int, ...], ys: Arrays, xs: Arrays, options: dict[str, Any]
) -> Callable[[_Seeds], Arrays]:
    def vjp(seeds: _Seeds) -> Arrays:
        dys = [conjugate(_seed(seeds.get(i), y)) for i, y in enumerate(ys)]
        dxs = options["rule"].pullback(AUTOGRAD, xs, ys, dys, argnums)
        return [_like(conjugate(dxs[i]), xs[i]) for i in argnums]

    return vjp


def _apply_jvp(
    argnums: tuple[int, ...], tangents: Arrays, ys: Arrays, xs: Arrays, options: dict[str, Any]
) -> Any:
    given = dict(zip(argnums, tangents, strict=True))
    return options["rule"].pushforward(AUTOGRAD, xs, ys, [_seed(given.get(i), x) for i, x in enumerate(xs)])


VSpace.register(_Seeds, _SeedSpace)
defvjp_argnums(_apply, _apply_vjp)
defjvp_argnums(_apply, _apply_jvp)
defvjp_argnums(_pick, lambda argnums, y, args, options: lambda dy: (_Seeds({options["index"]: dy}),))
defjvp_argnums(_pick, lambda argnums, tangents, y, args, options: _like(tangents[0][options["index"]], y))
