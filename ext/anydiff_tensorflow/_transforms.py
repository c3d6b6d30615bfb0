"""TensorFlow's tapes and graphs on flat functions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from anydiff.extend import Array, Arrays, Flat, Turn
from anydiff_tensorflow._primitives import namespace_for

_FEWEST_MAPPED = 32
"""Fewer passes take less time in a loop than `tf.vectorized_map` takes to build its graph."""


def _record(f: Flat, xs: Arrays) -> tuple[Arrays, Flat]:
    xs = [tf.identity(x) for x in xs]  # A tensor that `f` also closes over is a constant there.
    with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
        tape.watch(xs)
        ys = [y if y is None else tf.convert_to_tensor(y) for y in f(xs)]

    def pull(dys: Arrays) -> Arrays:
        given = [k for k, dy in enumerate(dys) if dy is not None and ys[k] is not None]
        if not given:
            return [None] * len(xs)
        # A gather's cotangent comes as slices, and some come without a known shape.
        dxs = tape.gradient([ys[k] for k in given], xs, [tf.convert_to_tensor(dys[k]) for k in given])
        return [
            dx if dx is None else _shaped(tf.convert_to_tensor(dx), x) for dx, x in zip(dxs, xs, strict=True)
        ]

    return ys, pull


def _shaped(a: Array, like: Array) -> Array:
    return a if a.shape.is_fully_defined() else tf.ensure_shape(a, like.shape)


def linearize(f: Flat, xs: Arrays) -> tuple[Arrays, Flat, Flat]:
    """TensorFlow's own forward mode builds a graph for each operation, so the pushforward is the pullback's."""
    ys, pull = _record(f, xs)

    def record() -> tuple[Arrays, Arrays, Flat]:
        rng = np.random.default_rng(0)  # Any seeds will do, since the pullback is linear.
        dys = [tf.constant(rng.uniform(1, 2, tuple(y.shape)), y.dtype) for y in ys]
        return dys, *_record(pull, dys)

    once = functools.cache(record)

    def push(dxs: Arrays) -> Arrays:
        """A custom gradient that computes outside TensorFlow would be missing from it, which must be noticed."""
        if tf.executing_eagerly():
            dys, cotangents, transposed = once()
            tangents = transposed(dxs)
            is_whole = _have_one_sum(_terms(dys, tangents), _terms(cotangents, dxs))
        else:
            graph = tf.compat.v1.get_default_graph()
            before = len(graph.get_operations())
            tangents = record()[2](dxs)
            is_whole = all(operation.type != "PyFunc" for operation in graph.get_operations()[before:])
        if not is_whole:
            raise LookupError("No gradient defined for the gradient of an operation.")
        return tangents

    return ys, push, pull


def _terms(first: Arrays, second: Arrays) -> Array:
    """Those of the inner product."""
    pairs = [
        (np.ravel(a), np.ravel(b))
        for a, b in zip(first, second, strict=True)
        if a is not None and b is not None
    ]
    return np.concatenate([np.zeros(0, np.float32), *((a.conj() * b).real for a, b in pairs)])


def _have_one_sum(left: Array, right: Array) -> bool:
    with np.errstate(all="ignore"):
        return not abs(left.sum() - right.sum()) > 0.01 * (abs(left).sum() + abs(right).sum()) + 1e-5


def vmap(f: Flat, batch: Arrays) -> Arrays | None:
    given = {i: a for i, a in enumerate(batch) if a is not None}
    if next(iter(given.values())).shape[0] < _FEWEST_MAPPED:
        return None
    lengths = []

    def one(rows: dict[int, Array]) -> dict[int, Array]:
        results = f([rows.get(i) for i in range(len(batch))])
        lengths.append(len(results))
        return {k: a for k, a in enumerate(results) if a is not None}

    mapped = tf.vectorized_map(one, given, warn=False)
    return [mapped.get(k) for k in range(lengths[0])]


def scan(turn: Turn, carried: Arrays, scanned: Arrays, fixed: Arrays, turns: int) -> tuple[Arrays, Arrays]:
    def column(a: Array) -> Any:
        return tf.TensorArray(a.dtype, turns, element_shape=a.shape, clear_after_read=False)

    def body(t: Array, carried: Arrays, columns: Any) -> Any:
        carried, outputs = turn(carried, [each.read(t) for each in rows], fixed)
        return t + 1, list(carried), [each.write(t, a) for each, a in zip(columns, outputs, strict=True)]

    rows = [column(a[0]).unstack(a) for a in scanned]
    carried, outputs = turn(carried, [a[0] for a in scanned], fixed)  # It shows what the outputs are.
    start = tf.constant(1), list(carried), [column(a).write(0, a) for a in outputs]
    _, last, columns = tf.while_loop(lambda t, *_: t < turns, body, start, maximum_iterations=turns)
    return last, [
        tf.ensure_shape(each.stack(), (turns, *a.shape)) for each, a in zip(columns, outputs, strict=True)
    ]


def jit(f: Callable[..., Any]) -> Callable[..., Any]:
    # AutoGraph would rewrite anydiff's own code. Without it, a branch on a value is an error, as on JAX.
    function = tf.function(lambda *arrays: f(*arrays), autograph=False)
    graphs: dict[Any, Callable[..., Any]] = {}  # A call of `function` would log a warning about retracing.

    def call(*arrays: Any) -> Any:
        if not all(isinstance(a, tf.Tensor) for a in arrays):
            arrays = tuple(map(namespace_for(arrays[0]).asarray, arrays))
        signature = tuple([(a.shape, a.dtype) for a in arrays])
        if (graph := graphs.get(signature)) is None:
            graph = graphs[signature] = function.get_concrete_function(*arrays)
        return graph(*arrays)

    return call
