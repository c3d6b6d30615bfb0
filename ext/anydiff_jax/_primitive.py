"""JAX as a host: one primitive applies any rule, and its derivatives bind it again."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from anydiff.extend import Array, Arrays, Rule, received
from anydiff_jax import _callback
from anydiff_jax._framework import JAX
from anydiff_jax._transforms import conjugate, zero

_rule_p = Primitive("anydiff_rule")
_rule_p.multiple_results = True

Indices = tuple[int, ...]


def bind(rule: Rule, xs: Arrays, active: Indices = ()) -> Arrays:
    return list(_rule_p.bind(*xs, rule=rule, active=active))


def _arrays(values: Arrays) -> Arrays:
    """JAX hands its rules Python's and NumPy's values too."""
    return [x if x is None or JAX.owns(type(x)) else jnp.asarray(x) for x in values]


def _evaluate(*xs: Array, rule: Rule, active: Indices) -> Arrays:
    return received(rule.evaluate(_arrays(xs), active), JAX)


def _shapes(*avals: Any, rule: Rule, active: Indices) -> list[Any]:
    return [ShapedArray(spec.shape, jax.dtypes.canonicalize_dtype(spec.dtype)) for spec in rule.outputs()]


def _lower(ctx: Any, *operands: Any, rule: Rule, active: Indices) -> Any:
    if rule.inline is JAX:
        return mlir.lower_fun(lambda *xs: received(rule.evaluate(xs), JAX), multiple_results=True)(
            ctx, *operands
        )
    return _callback.emit(ctx, operands, rule)


def _jvp(xs: Arrays, tangents: Arrays, *, rule: Rule, active: Indices) -> tuple[Arrays, Arrays]:
    xs = _arrays(xs)
    dxs = _arrays([None if type(t) is ad.Zero or t.dtype == jax.dtypes.float0 else t for t in tangents])
    ys = bind(rule, xs, tuple([i for i, dx in enumerate(dxs) if dx is not None or i in active]))
    dys = rule.pushforward(JAX, xs, ys, dxs)
    return ys, [zero(jax.typeof(y)) if dy is None else dy for y, dy in zip(ys, dys, strict=True)]


def _transpose(cotangents: Arrays, *args: Any, rule: Rule, active: Indices) -> Arrays:
    wanted = tuple([i for i, arg in enumerate(args) if ad.is_undefined_primal(arg)])
    xs = _arrays([None if i in wanted else arg for i, arg in enumerate(args)])
    dys = [*map(conjugate, _arrays([None if type(ct) is ad.Zero else ct for ct in cotangents]))]
    return list(map(conjugate, rule.pullback(JAX, xs, [None] * len(dys), dys, wanted)))


def _batch(xs: Arrays, axes: Any, *, rule: Rule, active: Indices) -> tuple[Arrays, list[int]]:
    batched = tuple([i for i, axis in enumerate(axes) if axis is not None])
    xs = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(xs, axes, strict=True)]
    ys = bind(rule.batched(batched, xs[batched[0]].shape[0]), xs)
    return ys, [0] * len(ys)


_rule_p.def_impl(_evaluate)
_rule_p.def_abstract_eval(_shapes)
mlir.register_lowering(_rule_p, _lower, cacheable=False)
ad.primitive_jvps[_rule_p] = _jvp
ad.primitive_transposes[_rule_p] = _transpose
batching.primitive_batchers[_rule_p] = _batch
