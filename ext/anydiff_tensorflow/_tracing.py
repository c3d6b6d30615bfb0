"""Which tensors are traced, and their values."""

from __future__ import annotations

import contextlib
from contextlib import AbstractContextManager
from typing import Any

import tensorflow as tf

from anydiff.extend import Array, Internals

# No public function tells whether a tape, or a forward accumulator, is watching a tensor.
_watchers = Internals("TensorFlow", tf.__version__).require(
    "tensorflow.python.ops.gradients_util:PossibleTapeGradientTypes", "Differentiating"
)


def is_recorded(a: Array) -> bool:
    return bool(_watchers([tf.convert_to_tensor(a)]))


def is_traced(a: Array) -> bool:
    """A graph may be differentiated after it has been built, in anything but its constants."""
    if tf.is_symbolic_tensor(a):
        return a.op.type != "Const" or is_recorded(a)
    return not tf.executing_eagerly() or is_recorded(a)


def outside_graphs() -> AbstractContextManager[Any]:
    return contextlib.nullcontext() if tf.executing_eagerly() else tf.init_scope()


def concrete(a: Array) -> Array | None:
    a = tf.convert_to_tensor(a)
    if tf.is_symbolic_tensor(a):
        if is_traced(a):
            return None
        value = tf.get_static_value(a)
        with outside_graphs():
            return tf.constant(value, a.dtype)
    with outside_graphs():
        return tf.stop_gradient(a) if is_recorded(a) else a
