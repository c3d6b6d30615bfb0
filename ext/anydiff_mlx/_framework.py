"""MLX's arrays and tracing, as the core needs them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

import mlx.core as mx
import numpy as np

from anydiff.extend import Array, Arrays, Flat, Framework, Rule, Runner, Spec
from anydiff_mlx import _host, _primitives, _tracing, _transforms

_NO_MODE = re.compile(r"(jvp|vjp)\W+not (yet )?implemented|cannot calculate (jvp|vjp)", re.IGNORECASE)


class MLXFramework(Framework):
    name = "MLX"
    leaks = True

    # For the backend, which reaches them without importing the framework itself.
    pushforward = staticmethod(_transforms.pushforward)
    linearize = staticmethod(_transforms.linearize)
    vmap = staticmethod(_transforms.vmap)
    jit = staticmethod(_transforms.jit)

    def owns(self, cls: type) -> bool:
        return issubclass(cls, mx.array)

    def namespace(self, like: Array) -> Any:
        return _primitives.namespace(mx.float64 if like.dtype == mx.float64 else mx.float32)

    def special(self) -> Any:
        return SimpleNamespace(scatter_add=_primitives.scatter_add)

    def default_real(self) -> str:
        return "float32"

    def adopt(self, a: Array, device: Any = None, *, copy: bool = False) -> Array:
        value = np.asarray(super().adopt(a))
        return _tracing.constant(mx.array(value, dtype=_primitives.dtype_named(value.dtype.name)))

    def export(self, a: Array) -> Array:
        value = self.concrete(a)
        return np.asarray(a if value is None else value)

    def copy(self, a: Array) -> Array:
        handle = a.reshape(a.shape)  # A write replaces what a handle points to, so the data need no copy.
        return handle if self.is_traced(a) else _tracing.constant(handle)

    def ones_like(self, a: Array) -> Array:
        return _transforms.Ones(mx.ones(a.shape, a.dtype))

    def astype(self, a: Array, dtype: str) -> Array:
        return a.astype(_primitives.dtype_named(dtype))

    def is_traced(self, a: Array) -> bool:
        return _tracing.is_traced(a)

    def concrete(self, a: Array) -> Array | None:
        return _tracing.concrete(a)

    def stop_gradient(self, a: Array) -> Array:
        value = self.concrete(a)
        return mx.stop_gradient(a) if value is None else value

    def primitive(self, rule: Rule, xs: Arrays) -> Arrays:
        return _host.bind(self, rule, xs)

    def abstract(self, f: Flat, specs: Sequence[Spec]) -> None:
        batch = [mx.zeros((1, *spec.shape), _primitives.dtype_named(spec.dtype)) for spec in specs]

        def run(*xs: Array) -> Array:
            f(xs)
            return xs[0]

        with _tracing.running("ours"):
            mx.vmap(run)(*batch)

    def scope(self, wide: bool, detached: bool = False) -> AbstractContextManager[Any]:
        is_on_gpu = wide and mx.default_device() != mx.cpu  # It has no float64.
        return mx.stream(mx.cpu) if is_on_gpu else super().scope(wide)

    def isolate(self, wide: bool) -> AbstractContextManager[Any]:
        return _tracing.running("isolated")

    def runner(self, check_cuts: bool) -> Runner:
        lend = super().runner(check_cuts)

        def own(arrays: Arrays) -> Arrays:
            return [self.copy(a) if isinstance(a, mx.array) else a for a in arrays]

        return lambda invoke, xs, constants: _tracing.guarded(lambda: lend(invoke, own(xs), own(constants)))

    def blames_trace(self, error: Exception) -> bool:
        return _tracing.lacks_value(error)

    def lacks_mode(self, error: Exception) -> bool:
        return type(error) in (ValueError, RuntimeError) and bool(_NO_MODE.search(str(error)))


FRAMEWORK = MLXFramework()
