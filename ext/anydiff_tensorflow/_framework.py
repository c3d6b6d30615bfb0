"""TensorFlow's tensors and tracing, as the core needs them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

import numpy as np
import tensorflow as tf

from anydiff.extend import Array, Arrays, Flat, Framework, Rule, Spec, Turn
from anydiff_tensorflow import _host, _primitives, _tracing, _transforms

_FEW_TURNS = 3


class TensorFlowFramework(Framework):
    name = "TensorFlow"
    leaks = True
    exits = frozenset({"numpy_function"})

    # For the backend, which reaches them without importing the framework itself.
    linearize = staticmethod(_transforms.linearize)
    vmap = staticmethod(_transforms.vmap)
    jit = staticmethod(_transforms.jit)

    def owns(self, cls: type) -> bool:
        return issubclass(cls, (tf.Tensor, tf.Variable))

    def namespace(self, like: Array) -> Any:
        return _primitives.namespace_for(like)

    def special(self) -> Any:
        return SimpleNamespace(scatter_add=_primitives.scatter_add)

    def default_real(self) -> str:
        return "float32"

    def adopt(self, a: Array, device: Any = None, *, copy: bool = False) -> Array:
        return _primitives.constant(super().adopt(a))

    def export(self, a: Array) -> Array:
        value = self.concrete(a)
        return np.array(a if value is None else value)  # The copy may be written to.

    def copy(self, a: Array) -> Array:
        return tf.convert_to_tensor(a)  # Only a variable can change.

    def ones_like(self, a: Array) -> Array:
        return tf.ones(a.shape, a.dtype)

    def astype(self, a: Array, dtype: str) -> Array:
        return _primitives.astype(a, tf.as_dtype(dtype))

    def is_traced(self, a: Array) -> bool:
        return _tracing.is_traced(a)

    def is_live(self, a: Array) -> bool:
        return self.is_traced(a) if tf.is_symbolic_tensor(a) else _tracing.is_recorded(a)

    def concrete(self, a: Array) -> Array | None:
        return _tracing.concrete(a)

    def stop_gradient(self, a: Array) -> Array:
        return tf.stop_gradient(a)

    def primitive(self, rule: Rule, xs: Arrays) -> Arrays:
        return _host.bind(self, rule, xs)

    def scan(
        self, turn: Turn, carried: Arrays, scanned: Arrays, fixed: Arrays, turns: int
    ) -> tuple[Arrays, Arrays]:
        if turns <= _FEW_TURNS or tf.executing_eagerly():
            return super().scan(turn, carried, scanned, fixed, turns)
        return _transforms.scan(turn, carried, scanned, fixed, turns)

    def abstract(self, f: Flat, specs: Sequence[Spec]) -> None:
        def run(*xs: Array) -> None:
            f(xs)

        signature = [tf.TensorSpec(spec.shape, spec.dtype) for spec in specs]
        graph = tf.function(run, autograph=False).get_concrete_function(*signature).graph
        if any(operation.type.startswith("PyFunc") for operation in graph.get_operations()):
            raise TypeError("`tf.numpy_function` reads the values of tensors.")

    def isolate(self, wide: bool) -> AbstractContextManager[Any]:
        return super().isolate(wide) if tf.executing_eagerly() else _tracing.outside_graphs()

    def recover(self, error: Exception) -> BaseException:
        return _host.recover(error)

    def blames_trace(self, error: Exception) -> bool:
        phrases = ("symbolic `tf.Tensor`", "symbolic tf.Tensor", "SymbolicTensor", "is out of scope")
        return any(phrase in str(error) for phrase in phrases)

    def lacks_mode(self, error: Exception) -> bool:
        phrases = ("No gradient defined", "gradient registry has no entry")
        return type(error) is LookupError and any(phrase in str(error) for phrase in phrases)


FRAMEWORK = TensorFlowFramework()
