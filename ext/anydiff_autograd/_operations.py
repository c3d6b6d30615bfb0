"""The primitives that the namespace is built from, where autograd's own rules are missing or wrong.

autograd's pullbacks are plain transposes, with no conjugate, and so are these.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.extend import Box, VJPNode, defjvp, defjvp_argnums, defvjp, defvjp_argnums, primitive

from anydiff.extend import Array
from anydiff_autograd._internals import backward_pass, getval, isbox, new_box

Map = Callable[[Array], Array]


def holds_box(value: object) -> bool:
    return any(map(holds_box, value)) if isinstance(value, (list, tuple)) else isinstance(value, Box)


def _plain(x: Array) -> Array:
    """The value of `x`, with a `shape` and a `dtype`. NumPy's functions for these cost more than a small sum."""
    while isinstance(x, Box):
        x = x._value
    return np.asarray(x)


def shape(x: Array) -> tuple[int, ...]:
    found: tuple[int, ...] = _plain(x).shape
    return found


def is_complex(x: Array) -> bool:
    return bool(_plain(x).dtype.kind == "c")


def zeros_like(x: Array) -> Array:
    return np.zeros_like(getval(x))


def _fitter(x: Array) -> Map:
    """What takes a cotangent of something that `x` was broadcast or promoted into back to one of `x`."""
    value = _plain(x)
    target, real = value.shape, value.dtype.kind != "c"

    def fit(g: Array) -> Array:
        seed = _plain(g)
        if (given := seed.shape) != target:
            extra = len(given) - len(target)
            axes = (*range(extra), *(extra + i for i, n in enumerate(target) if n == 1))
            g = anp.reshape(anp.sum(g, axis=axes), target)
        return anp.real(g) if real and seed.dtype.kind == "c" else g

    return fit


linear = primitive(lambda x, forward, transpose: forward(x))
"""`linear(x, forward, transpose)` applies a linear map that is given by two functions of NumPy arrays."""
defjvp(linear, lambda g, y, x, forward, transpose: linear(g, forward, transpose))
defvjp(linear, lambda y, x, forward, transpose: lambda g: linear(g, transpose, forward))


def broadcast_to(x: Array, target: Any) -> Array:
    return linear(x, lambda a: np.broadcast_to(a, target), _fitter(x))


def cast(x: Array, dtype: Any) -> Array:
    def to(dtype: np.dtype[Any]) -> Map:
        return lambda a: np.array(a if dtype.kind == "c" else np.real(a), dtype)

    if np.dtype(dtype).kind not in "fc":
        return np.array(getval(x), dtype)
    return linear(x, to(np.dtype(dtype)), to(np.result_type(getval(x))))


def rearrange(x: Array, move: Map) -> Array:
    """`move(x)`, for a NumPy function that only moves, repeats or drops elements, or adds zeros."""
    source = shape(x)

    def transpose(g: Array) -> Array:
        places = move(np.arange(1, math.prod(source) + 1).reshape(source))
        total = np.zeros(math.prod(source) + 1, np.result_type(g))
        np.add.at(total, np.ravel(places), np.ravel(g))
        return total[1:].reshape(source)

    return linear(x, move, transpose)


def elementwise(function: Callable[..., Array], *partials: Callable[..., Array]) -> Any:
    """A primitive from a ufunc and its partial derivatives, each a function of `(y, *arguments)`."""

    def jvp(partial: Callable[..., Array]) -> Callable[..., Array]:
        return lambda g, y, *args: g * partial(y, *args)

    def vjp(i: int) -> Callable[..., Map]:
        return lambda y, *args: lambda g: _fitter(args[i])(g * partials[i](y, *args))

    # autograd would take a primitive made of the ufunc itself as a replacement for its own.
    operation = primitive(lambda *args: function(*args))
    defjvp(operation, *map(jvp, partials))
    defvjp(operation, *map(vjp, range(len(partials))))
    return operation


select = primitive(lambda condition, a, b: np.where(condition, a, b))
defjvp(
    select,
    None,
    lambda g, y, condition, a, b: select(condition, g, zeros_like(y)),
    lambda g, y, condition, a, b: select(condition, zeros_like(y), g),
)
defvjp(
    select,
    None,
    lambda y, condition, a, b: lambda g: _fitter(a)(select(condition, g, 0)),
    lambda y, condition, a, b: lambda g: _fitter(b)(select(condition, 0, g)),
)

join = primitive(lambda axis, stacked, *parts: (np.stack if stacked else np.concatenate)(parts, axis))
"""`join(axis, stacked, *parts)`, with rules whose cost is linear in the number of parts."""


def _join_jvp(argnums: Sequence[int], gs: Sequence[Array], y: Array, args: Any, kwargs: Any) -> Array:
    given = dict(zip(argnums, gs, strict=True))
    return join(*args[:2], *(given[i] if i in given else zeros_like(args[i]) for i in range(2, len(args))))


def _join_vjp(argnums: Sequence[int], y: Array, args: Any, kwargs: Any) -> Callable[[Array], list[Array]]:
    axis, stacked, *parts = args
    before = (slice(None),) * (axis % len(shape(y)))
    ends = [] if stacked else [0, *itertools.accumulate(shape(part)[axis] for part in parts)]
    pieces = [(i - 2 if stacked else slice(ends[i - 2], ends[i - 1]), _fitter(args[i])) for i in argnums]
    return lambda g: [fit(g[(*before, place)]) for place, fit in pieces]


defjvp_argnums(join, _join_jvp)
defvjp_argnums(join, _join_vjp)

derived = primitive(lambda x, value, pushforward: value)
"""`derived(x, value, pushforward)` is `value`, as a function of `x` with `pushforward(dx, x, value)`."""


def _transposed(pushforward: Map, x: Array) -> Map:
    """The pullback to `x` that belongs to a linear `pushforward`."""

    def pullback(g: Array) -> Array:
        # The trace lies above all others, and has ended before a pullback can start another like it.
        dy = pushforward(new_box(zeros_like(x), math.inf, VJPNode.new_root()))
        if not isbox(dy) or dy._trace != math.inf:
            return zeros_like(x)
        return _fitter(x)(backward_pass(_fitter(dy)(g), dy._node))

    return pullback


defjvp(derived, lambda g, y, x, value, pushforward: pushforward(g, x, y))
defvjp(derived, lambda y, x, value, pushforward: _transposed(lambda dx: pushforward(dx, x, y), x))

solve = primitive(lambda a, b: np.linalg.solve(a, b))
"""For a `b` that is a matrix or a stack of them."""
defjvp(solve, lambda g, y, a, b: -solve(a, g @ y), lambda g, y, a, b: solve(a, g))
defvjp(
    solve,
    lambda y, a, b: lambda g: _fitter(a)(-solve(anp.swapaxes(a, -1, -2), g) @ anp.swapaxes(y, -1, -2)),
    lambda y, a, b: lambda g: _fitter(b)(solve(anp.swapaxes(a, -1, -2), g)),
)
