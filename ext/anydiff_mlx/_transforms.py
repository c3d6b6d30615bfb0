"""MLX's transformations on flat functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import mlx.core as mx

from anydiff.extend import Array, Arrays, Flat, errors
from anydiff_mlx._primitives import namespace
from anydiff_mlx._tracing import concrete, keeping_graphs, lacks_value, running, transformed


class Ones(mx.array):  # type: ignore[misc]
    """The seed of a gradient. Not multiplying by it saves a small compiled call a quarter of its time."""


def pushforward(f: Flat, xs: Arrays, dxs: Arrays) -> tuple[Arrays, Arrays]:
    ys, dys = transformed(lambda xs: mx.jvp(lambda *xs: list(f(xs)), xs, list(dxs)), xs)
    return ys, dys


def _weighted(f: Flat, xs: Arrays, weigh: Callable[[Arrays], Array]) -> tuple[Arrays, Arrays]:
    """`ys = f(xs)`, and the gradient of the real number `weigh(ys)`."""

    def objective(xs: Arrays) -> tuple[Array, Arrays]:
        ys = list(f(xs))
        return weigh(ys), ys

    def run(xs: Arrays) -> tuple[Arrays, Arrays]:
        (_, ys), dxs = mx.value_and_grad(objective)(xs)
        return ys, dxs

    ys, dxs = transformed(run, xs)
    return ys, dxs


def _is_real_number(ys: Arrays) -> bool:
    return bool(ys) and not ys[0].ndim and mx.issubdtype(ys[0].dtype, mx.floating)


def linearize(f: Flat, xs: Arrays) -> tuple[Arrays, Flat, Flat]:
    """MLX keeps no tape, so each pass runs `f` again. But the first run also gives a gradient, if `f` has one."""
    ys, gradient = _weighted(f, xs, lambda ys: ys[0] if _is_real_number(ys) else mx.array(0.0))

    def push(dxs: Arrays) -> Arrays:
        again, dys = pushforward(f, xs, dxs)
        _check_same(ys, again)
        return dys

    def pull(dys: Arrays) -> Arrays:
        given = [i for i, dy in enumerate(dys) if dy is not None]
        if given == [0] and _is_real_number(ys):
            return gradient if type(dys[0]) is Ones else [(dys[0] * dx).astype(dx.dtype) for dx in gradient]
        again, dxs = _weighted(f, xs, lambda ys: sum(mx.real(mx.sum(mx.conj(dys[i]) * ys[i])) for i in given))
        _check_same(ys, again)
        return dxs

    return ys, push, pull


def _check_same(first: Arrays, second: Arrays) -> None:
    for a, b in zip(map(concrete, first), map(concrete, second), strict=True):
        if a is not None and b is not None and not mx.allclose(a, b, equal_nan=True):
            raise errors.UntraceableError(
                "`<f>` gave two results for one input, but MLX keeps no tape and must run it for each pass.",
                "Pass it the random numbers that it uses, or a key, and let it keep no state.",
            )


def vmap(f: Flat, batch: Arrays) -> Arrays | None:
    given = [i for i, a in enumerate(batch) if a is not None]

    def one(*rows: Array) -> Arrays:
        by_index = dict(zip(given, rows, strict=True))
        return list(f([by_index.get(i) for i in range(len(batch))]))

    try:
        # Even an evaluation that fails may have erased a graph on its way.
        return transformed(
            lambda rows: [keeping_graphs(lambda: mx.vmap(one)(*rows))], [batch[i] for i in given]
        )[0]
    except (ValueError, RuntimeError, errors.UntraceableError) as error:
        # A wrapped function needs the value of each seed, and some operations cannot be mapped.
        if lacks_value(error) or "vmap" in str(error):
            return None
        raise


def jit(f: Callable[..., Any]) -> Callable[..., Any]:
    def traced(*arrays: Array) -> Any:
        key = mx.random.state[0].tolist()
        with running("ours"):
            results = f(*arrays)
        if mx.random.state[0].tolist() != key:
            raise errors.UntraceableError(
                "`<f>` draws random numbers, which `mx.compile` would freeze.", "Pass it a key."
            )
        return results

    compiled = mx.compile(traced)

    def call(*arrays: Any) -> Any:
        for a in arrays:
            if type(a) is not mx.array:
                # MLX would compile anew for each value of a float.
                xp = namespace(mx.float64 if "float64" in str(arrays[0].dtype) else mx.float32)
                return compiled(*map(xp.asarray, arrays))
        return compiled(*arrays)

    return call
