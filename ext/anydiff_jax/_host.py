"""Running compiled code on the calling thread, for work whose inputs and results are NumPy's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax._src import config, core
from jaxlib import xla_client

from anydiff.extend import Arrays, Flat

_LARGE = 500_000
"""Past this many entries the hand-over costs nothing beside the work, and a second pool of threads would."""

at_top = core.trace_ctx.is_top_level
_swap, _set = jax.enable_x64.swap_local, jax.enable_x64.set_local


@functools.cache
def cpu_only() -> bool:
    return bool(jax.default_backend() == "cpu")


@functools.cache
def own_device() -> Any:
    """A CPU that does not hand work to another thread.

    That hand-over takes longer than a small function, and within a callback it would queue behind the caller.
    """
    client: Any = xla_client.make_cpu_client(asynchronous=False)
    return client.devices()[0]


class OnNumPy:
    """A jitted function for one signature of NumPy arrays, compiled for `own_device` where that can be done."""

    def __init__(self, jitted: Any) -> None:
        self._jitted = jitted
        self.ready: dict[bool, Callable[..., Any]] = {}
        """The executable for each setting of `enable_x64`."""

    def __call__(self, *arrays: Any) -> Any:
        if not at_top():
            return self._jitted(*arrays)
        if executable := self.ready.get(jax.enable_x64.value):
            return executable(*arrays)
        if config.disable_jit.value:
            return self._jitted(*arrays)
        executable = _compile(self._jitted, arrays)
        results = executable(*arrays)
        self.ready[jax.enable_x64.value] = getattr(executable, "_call", None) or executable  # Its C++ entry.
        return results


def in_float64(executable: Callable[..., Any], otherwise: Flat) -> Flat:
    """The scope, the call and the copies in one function, since each further call would add a tenth."""

    def run(arrays: Arrays) -> Arrays:
        if not at_top():
            return otherwise(arrays)
        before = _swap(True)
        try:
            results = executable(*arrays)
        finally:
            _set(before)
        return [a if a.ndim else a[()] for a in map(np.array, results)]

    return run


def _compile(jitted: Any, arrays: Any) -> Callable[..., Any]:
    if sum(map(np.size, arrays)) > _LARGE:
        return jitted  # type: ignore[no-any-return]
    traced = jitted.trace(*arrays)
    try:
        with jax.default_device(own_device()):
            executable: Callable[..., Any] = traced.lower().compile()
    except (ValueError, jax.errors.JaxRuntimeError):  # The function names devices of its own.
        return jitted  # type: ignore[no-any-return]
    return executable


class Wide:
    """`jax.enable_x64(True)`, at a third of its cost."""

    __slots__ = ("_before",)

    def __enter__(self) -> None:
        self._before = _swap(True)

    def __exit__(self, *exception: object) -> None:
        _set(self._before)
