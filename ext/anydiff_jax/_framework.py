"""JAX's arrays, trees and tracing, as the core needs them."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import core

from anydiff.extend import Array, Arrays, Backend, Flat, Framework, Rule, Runner, Spec, Turn
from anydiff_jax import _callback, _constants, _fork, _host, _scan, _transforms
from anydiff_jax._backend import Jax
from anydiff_jax._internals import NO_MODE, NO_TRACE, ArrayImpl, at_top
from anydiff_jax._runner import make_runner

_NO_SCOPE = Framework().scope(False)
_x64 = jax.enable_x64
_WIDE = ("float64", "complex128")
_PLATFORMS = {1: "cpu", 2: "cuda", 10: "rocm"}
"""By DLPack's numbers for kinds of devices."""


class JaxFramework(Framework):
    name = "JAX"
    mutable = False
    jit_takes_numpy = True
    fingerprint = operator.attrgetter("aval")

    # For the backend, which reaches them without importing the framework itself.
    pushforward = staticmethod(_transforms.pushforward)
    pullback = staticmethod(_transforms.pullback)
    linearize = staticmethod(_transforms.linearize)
    jit = staticmethod(_transforms.jit)

    def owns(self, cls: type) -> bool:
        return issubclass(cls, (jax.Array, core.Tracer))

    def namespace(self, like: Array) -> Any:
        return jnp

    def special(self) -> Any:
        from anydiff_jax._special import special

        return special

    def default_real(self) -> str:
        return "float64" if jax.enable_x64.value else "float32"

    def device(self, a: Array) -> Any:
        if not isinstance(a, jax.Array) or isinstance(a, core.Tracer) or not a.committed:
            return None
        return a.device if isinstance(a.device, jax.Device) else None  # Else it is sharded.

    def export(self, a: Array) -> Array:
        if type(a) is ArrayImpl and _host.cpu_only():
            return np.asarray(a)
        if not isinstance(a.dtype, np.dtype):
            return None  # A random key.
        value = self.concrete(a)
        if (
            value is None
            or _host.cpu_only()
            or isinstance(value, np.ndarray)
            or next(iter(value.devices())).platform == "cpu"
        ):
            return np.asarray(a if value is None else value)
        return value

    def adopt(self, a: Array, device: Any = None, *, copy: bool = False) -> Array:
        a = _constants.alias(_within_reach(a))
        if not at_top() and not jax.enable_x64.value and isinstance(a, (np.ndarray, np.generic)):
            return jnp.array(a)
        with self.scope(str(a.dtype).rpartition(".")[2] in _WIDE):
            # Always a copy: JAX takes it that its arrays never change, and computes after the call returns.
            return jnp.array(
                a if isinstance(a, (np.ndarray, np.generic)) else jnp.from_dlpack(a), device=device
            )

    def fetch(self, a: Array) -> Array:
        if type(a) is not ArrayImpl and isinstance(a, core.Tracer):
            return a
        result = np.array(a)
        return result if result.ndim else result[()]

    def copy(self, a: Array) -> Array:
        return a if isinstance(a, core.Tracer) else jnp.array(a)

    def ones_like(self, a: Array) -> Array:
        return jnp.ones(a.shape, a.dtype, device=self.device(a))

    def astype(self, a: Array, dtype: str) -> Array:
        with self.scope(dtype in _WIDE):
            return a.astype(jax.dtypes.canonicalize_dtype(dtype))

    def split_tree(self, node: object) -> tuple[Sequence[Any], tuple[Any, ...], Hashable] | None:
        if not jax.tree_util.is_tree_node(type(node)):
            return None
        seen: list[object] = []

        def is_child(value: object) -> bool:
            seen.append(value)
            return len(seen) > 1

        pairs, treedef = jax.tree_util.tree_flatten_with_path(node, is_leaf=is_child)
        return [child for _, child in pairs], tuple(_plain_key(path[0]) for path, _ in pairs), treedef

    def join_tree(self, recipe: Any, children: Sequence[Any]) -> Any:
        return recipe.unflatten(children)

    def is_traced(self, a: Array) -> bool:
        return type(a) is not ArrayImpl and isinstance(a, core.Tracer)

    def concrete(self, a: Array) -> Array | None:
        if not isinstance(a, core.Tracer):
            return a
        value = a.to_concrete_value()
        return value if value is None or isinstance(value, jax.Array) else np.asarray(value, a.dtype)

    def stop_gradient(self, a: Array) -> Array:
        return jax.lax.stop_gradient(a)

    def host(self) -> Backend:
        return Jax()

    def primitive(self, rule: Rule, xs: Arrays) -> Arrays:
        from anydiff_jax._primitive import bind

        return bind(rule, xs)

    def scan(
        self, turn: Turn, carried: Arrays, scanned: Arrays, fixed: Arrays, turns: int
    ) -> tuple[Arrays, Arrays]:
        return _scan.scan(turn, carried, scanned, fixed, turns)

    def map(self, f: Flat, batch: Arrays) -> Arrays:
        return list(jax.vmap(lambda batch: list(f(batch)))(list(batch)))

    def abstract(self, f: Flat, specs: Sequence[Spec]) -> None:
        with self.scope(any(spec.dtype in _WIDE for spec in specs)):
            structs = [
                jax.ShapeDtypeStruct(spec.shape, jax.dtypes.canonicalize_dtype(spec.dtype)) for spec in specs
            ]
            jax.eval_shape(lambda *xs: [y for y in f(xs) if self.owns(type(y))], *structs)

    def scope(self, wide: bool, detached: bool = False) -> AbstractContextManager[Any]:
        if _fork.inherited:  # An operator that was prepared before the fork looks no backend up.
            _fork.check()
        # Inside another transformation the flag must stay as it is: a jaxpr is lowered under one setting.
        if wide and not _x64.value and at_top():
            return _host.Wide()
        return _NO_SCOPE

    def isolate(self, wide: bool) -> AbstractContextManager[Any]:
        if not at_top():
            return self._outside(wide)
        return _host.Wide() if wide and not _x64.value else _NO_SCOPE

    @contextlib.contextmanager
    def _outside(self, wide: bool) -> Iterator[None]:
        with core.eval_context(), self.isolate(wide):
            yield

    def eagerly(self) -> AbstractContextManager[Any]:
        return jax.disable_jit()

    def runner(self, check_cuts: bool) -> Runner:
        return _constants.with_copies(make_runner(check_cuts))

    def for_numpy(self, jitted: Callable[..., Any]) -> Callable[..., Any]:
        return _host.OnNumPy(jitted) if _host.cpu_only() else jitted

    def fetching(self, compiled: Callable[..., Any], wide: bool, build: Flat) -> Flat:
        general = super().fetching(compiled, wide, build)
        if wide and isinstance(compiled, _host.OnNumPy) and True in compiled.ready:
            return _host.in_float64(compiled.ready[True], build, general)
        return general

    def calls_back(self) -> bool:
        return _callback.in_use

    def wait(self, results: Arrays) -> None:
        if _callback.in_use:
            for a in results:
                if type(a) is ArrayImpl or (self.owns(type(a)) and not self.is_traced(a)):
                    a.block_until_ready()

    def recover(self, error: Exception) -> BaseException:
        return _callback.recover(error)

    def blames_trace(self, error: Exception) -> bool:
        kinds = (jax.errors.JAXTypeError, jax.errors.JAXIndexError, jax.errors.UnexpectedTracerError)
        return isinstance(error, kinds) or isinstance(error.__cause__, kinds) or _says(error, NO_TRACE)

    def lacks_mode(self, error: Exception) -> bool:
        return _says(error, NO_MODE)


def _within_reach(a: Array) -> Array:
    """`a`, or a NumPy copy if it is on a device that this JAX lacks."""
    if isinstance(a, (np.ndarray, np.generic)) or _can_share(int(a.__dlpack_device__()[0])):
        return a
    return Framework().adopt(a)


@functools.cache
def _can_share(dlpack_device: int) -> bool:
    platform = _PLATFORMS.get(dlpack_device)
    try:
        return platform is not None and bool(jax.devices(platform))
    except RuntimeError:
        return False


def _says(error: Exception, phrases: Sequence[str]) -> bool:
    return type(error) in (TypeError, ValueError, NotImplementedError) and any(
        p in str(error) for p in phrases
    )


def _plain_key(key: Any) -> Any:
    return next((getattr(key, name) for name in ("name", "key", "idx") if hasattr(key, name)), key)


_fork.check_threads()
JAX = JaxFramework()
