"""TensorFlow as a host: a rule's value is a constant, plus zeros that carry its derivatives."""

from __future__ import annotations

import collections
import itertools
import re
from typing import Any

import numpy as np
import tensorflow as tf

from anydiff.extend import Array, Arrays, Framework, Rule, received
from anydiff_tensorflow._tracing import is_recorded, is_traced

_tickets = itertools.count()
_failures: collections.deque[tuple[str, BaseException]] = collections.deque(maxlen=16)


def bind(host: Framework, rule: Rule, xs: Arrays) -> Arrays:
    xs = [tf.convert_to_tensor(x) for x in xs]
    moving = [i for i, x in enumerate(xs) if _is_inexact(x) and is_traced(x)]
    # Nobody knows yet what a graph will be differentiated in, so each further input gets a term of its own.
    watched = tuple(i for i in moving if is_recorded(xs[i]))
    groups = [group for group in (watched, *((i,) for i in moving if i not in watched)) if group]
    point: Arrays = xs
    if tf.executing_eagerly():
        point = [*map(host.concrete, xs)]
        values = received(rule.evaluate(point, watched), host)
    elif rule.inline is host:
        values = received(rule.evaluate([*map(tf.stop_gradient, xs)]), host)
    else:
        values = _call_back(rule, [*map(tf.stop_gradient, xs)])
    floats = [k for k, y in enumerate(values) if _is_inexact(y)]

    def term(group: tuple[int, ...]) -> Any:
        def pullback(*seeds: Array) -> Arrays:
            given = {
                k: tf.convert_to_tensor(dy) for k, dy in zip(floats, seeds, strict=True) if dy is not None
            }
            dys = [
                given[k] if k in given and not _is_unused(host, given[k]) else None
                for k in range(len(values))
            ]
            # The rule finds its tape again by the very arrays that it was evaluated at.
            at = [x if is_traced(x) else value for x, value in zip(xs, point, strict=True)]
            dxs = rule.pullback(host, at, ys if rule.reads_outputs else [], dys, group)
            return [dxs[i] for i in group]

        def zeros(*_: Array) -> Any:
            return [tf.zeros(values[k].shape, values[k].dtype) for k in floats], pullback

        return tf.custom_gradient(zeros)(*[xs[i] for i in group])

    ys = list(values)
    for group in groups if floats else ():
        for k, zero in zip(floats, term(group), strict=True):
            ys[k] = ys[k] + zero
    return list(ys)


def _is_inexact(a: Array) -> bool:
    return bool(a.dtype.is_floating or a.dtype.is_complex)


def _is_unused(host: Framework, dy: Array) -> bool:
    """TensorFlow gives an unused output zeros as its cotangent, which an infinite slope would turn into NaN."""
    return not is_traced(dy) and not np.any(host.export(dy))


def _call_back(rule: Rule, xs: Arrays) -> list[Array]:
    specs = rule.outputs()

    def evaluate(*arrays: Array) -> Arrays:
        try:
            ys = received(rule.evaluate([*map(np.array, arrays)]), None)
        except BaseException as error:
            _failures.append((ticket := str(next(_tickets)), error))
            raise RuntimeError(f"{type(error).__name__}: {error} [anydiff callback {ticket}]") from error
        return [np.asarray(y, spec.dtype) for y, spec in zip(ys, specs, strict=True)]

    ys = tf.numpy_function(evaluate, xs, [spec.dtype for spec in specs], stateful=False)
    return [tf.ensure_shape(y, spec.shape) for y, spec in zip(ys, specs, strict=True)]


def recover(error: Exception) -> BaseException:
    """The exception of a callback, which a graph reports as text only."""
    tickets = (
        re.findall(r"\[anydiff callback (\d+)\]", str(error)) if isinstance(error, tf.errors.OpError) else []
    )
    return next((failure for ticket, failure in list(_failures) if ticket in tickets), error)
