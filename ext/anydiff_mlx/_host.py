"""MLX as a host: a rule's value is a constant, plus zeros that carry its derivatives."""

from __future__ import annotations

import functools
from typing import Any

import mlx.core as mx

from anydiff.extend import Array, Arrays, Framework, Rule, errors, received
from anydiff_mlx._tracing import concrete, is_surely_traced, is_traced, running


class _Input(mx.array):  # type: ignore[misc]
    """A handle that the caller cannot write to. It has one plain value, by which a rule finds its tape again."""

    @functools.cached_property
    def value(self) -> Array | None:
        return concrete(self)


def bind(host: Framework, rule: Rule, xs: Arrays) -> Arrays:
    moving = [i for i, x in enumerate(xs) if mx.issubdtype(x.dtype, mx.inexact) and is_traced(x)]
    # MLX does not say which cotangents it wants, so each input that may be constant gets a term of its own.
    sure = tuple(i for i in moving if is_surely_traced(xs[i]))
    groups = [group for group in (sure, *((i,) for i in moving if i not in sure)) if group]
    xs = [_Input(x) if type(x) is not _Input and is_traced(x) else x for x in xs]
    point = [x.value if type(x) is _Input else x for x in xs]
    if all(value is not None for value in point):
        with running("isolated"):
            # MLX keeps no tape of its own, and making one would hide the traced values in a closure.
            values = received(rule.evaluate(point, () if rule.inline is host else sure), host)
    elif rule.inline is host:
        values = received(rule.evaluate([*map(mx.stop_gradient, xs)]), host)
    else:
        raise _cannot_call_back()
    return _attached(host, rule, xs, values, groups)


def _cannot_call_back(*_: Any) -> Exception:
    return errors.UntraceableError(
        "`<f>` needs a call to Python, which MLX cannot make under `mx.compile` or `mx.vmap`.",
        "Leave out that transformation, or use another backend.",
    )


def _attached(
    host: Framework, rule: Rule, xs: Arrays, values: Arrays, groups: list[tuple[int, ...]]
) -> Arrays:
    floats = [k for k, y in enumerate(values) if mx.issubdtype(y.dtype, mx.inexact)]
    used: set[int] = set()

    def outputs() -> Arrays:
        """Made anew, since a reference to the first would close a cycle through MLX that is never collected."""
        return _attached(host, rule, xs, values, groups) if rule.reads_outputs else []

    def term(group: tuple[int, ...]) -> Arrays:
        zeros = mx.custom_function(lambda _: [mx.zeros(values[k].shape, values[k].dtype) for k in floats])

        @zeros.vjp  # type: ignore[untyped-decorator]
        def _(_: Arrays, seeds: Arrays, __: Arrays) -> Arrays:
            dys = [seeds[floats.index(k)] if k in used else None for k in range(len(values))]
            dxs = rule.pullback(host, xs, outputs(), dys, group)
            return [mx.zeros_like(xs[i]) if dxs[i] is None else dxs[i] for i in group]

        @zeros.jvp  # type: ignore[untyped-decorator]
        def _(_: Arrays, seeds: Arrays) -> Arrays:
            dxs = [seeds[group.index(i)] if i in group else None for i in range(len(xs))]
            dys = rule.pushforward(host, xs, outputs(), dxs)
            return [mx.zeros_like(values[k]) if dys[k] is None else dys[k] for k in floats]

        @zeros.vmap  # type: ignore[untyped-decorator]
        def _(*_: Any) -> Any:
            raise _cannot_call_back()  # By default MLX would map the zeros, and forget their derivatives.

        return zeros([xs[i] for i in group])  # type: ignore[no-any-return]

    ys = list(values)
    for group in groups if floats else ():
        for k, zero in zip(floats, term(group), strict=True):
            ys[k] = ys[k] + zero
    return [_noting_use(y, k, used) if k in floats else y for k, y in enumerate(ys)]


def _noting_use(y: Array, index: int, used: set[int]) -> Array:
    """MLX gives an unused output zeros as its cotangent, which an infinite slope would turn into NaN."""
    identity = mx.custom_function(lambda y: y)
    identity.vjp(lambda y, dy, _: used.add(index) or dy)  # type: ignore[func-returns-value]
    identity.jvp(lambda y, dy: dy)
    return identity(y)
