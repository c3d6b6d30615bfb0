"""Running compiled code on the calling thread, for work whose inputs and results are NumPy's."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from anydiff.extend import Array, Arrays, Flat
from anydiff_jax import _fork
from anydiff_jax._constants import alias, state
from anydiff_jax._internals import at_top, enter_x64, entry_of, has_own_client, leave_x64, make_cpu_client

_LARGE = 500_000
"""Past this many entries the hand-over costs nothing beside the work, and a second pool of threads would."""
_SMALL = 4096
"""Results with no more entries in all come back as one vector, since fetching each costs microseconds."""
_FLOATS = [{np.dtype(np.float32)}, {np.dtype(np.float64)}]

config: Any = jax.config  # Its options are set at run time, so it has no types.


@functools.cache
def cpu_only() -> bool:
    return bool(jax.default_backend() == "cpu")


@functools.cache
def own_device() -> Any:
    """A CPU that does not hand work to another thread.

    That hand-over takes longer than a small function, and within a callback it would queue behind the caller.
    """
    return make_cpu_client(asynchronous=False).devices()[0]


class _Executable(NamedTuple):
    call: Callable[..., Any]
    cuts: list[Callable[[Array], Array]] | None
    """If its results come as one vector: what takes each of them from it."""
    in_python: bool = False
    """Whether each call takes in its arguments in Python, where `_constants` applies."""


class OnNumPy:
    """A jitted function for one signature of NumPy arrays, compiled for `own_device` where that can be done."""

    def __init__(self, jitted: Any) -> None:
        self._jitted = jitted
        self.ready: dict[bool, _Executable] = {}
        """For each setting of `enable_x64`."""

    def __call__(self, *arrays: Any) -> Any:
        if not at_top() or config.jax_disable_jit:
            return self._jitted(*arrays)
        if known := self.ready.get(jax.enable_x64.value):
            call, cuts, in_python = known
            results = call(*(map(alias, arrays) if in_python else arrays))
        else:
            arrays = tuple(map(alias, arrays))
            call, cuts, _ = _compile(self._jitted, arrays)
            results = call(*arrays)
            entry = call if call is self._jitted else entry_of(call)
            self.ready[jax.enable_x64.value] = _Executable(entry or call, cuts, in_python=entry is None)
        if cuts is None:
            return results
        vector = np.array(results)
        return [cut(vector) for cut in cuts]


def in_float64(executable: _Executable, build: Flat, otherwise: Flat) -> Flat:
    """The scope, the call and the copies in one function, since each further call would add a tenth."""
    call, cuts, in_python = executable
    if in_python:
        return otherwise

    def run(arrays: Arrays) -> Arrays:
        if _fork.inherited or not at_top():
            return otherwise(arrays)
        before = enter_x64(True)
        try:
            results = call(*arrays)
        finally:
            leave_x64(before)
        if cuts is None:
            if len(results) == 1 and (a := np.array(results[0])).ndim:
                return build((a,))
            return build([a if a.ndim else a[()] for a in map(np.array, results)])
        return build([*map(operator.call, cuts, itertools.repeat(np.array(results)))])

    return run


def _compile(jitted: Any, arrays: Any) -> _Executable:
    if sum(map(np.size, arrays)) > _LARGE or not has_own_client:
        return _Executable(jitted, None)
    traced, cuts = jitted.trace(*arrays), None
    outputs = traced.out_info
    sizes = [math.prod(output.shape) for output in outputs]
    if len(outputs) > 1 and sum(sizes) <= _SMALL and {a.dtype for a in outputs} in _FLOATS:
        cuts = list(map(_cut, itertools.accumulate(sizes), (output.shape for output in outputs)))
        traced = jax.jit(lambda *xs: jnp.concatenate([y.ravel() for y in jitted(*xs)])).trace(*arrays)
    try:
        with jax.default_device(own_device()):
            return _Executable(_interruptibly(traced.lower().compile), cuts)
    except (ValueError, jax.errors.JaxRuntimeError):  # The function names devices of its own.
        return _Executable(jitted, None)


def _interruptibly(compile: Callable[[], Any]) -> Any:
    """XLA does not look out for Ctrl-C, so the main thread leaves the work to another, and waits."""
    if threading.current_thread() is not threading.main_thread():
        return compile()
    future: Future[Any] = Future()
    x64 = jax.enable_x64.value

    def work() -> None:
        try:
            with jax.enable_x64(x64), jax.default_device(own_device()):
                future.set_result(compile())
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    thread.join()
    return future.result()


def _cut(end: int, shape: tuple[int, ...]) -> Callable[[Array], Array]:
    span = slice(end - math.prod(shape), end)
    if len(shape) > 1:
        return lambda vector: vector[span].reshape(shape)
    return operator.itemgetter(span if shape else span.start)


class Wide:
    """`jax.enable_x64(True)`, at a third of its cost."""

    __slots__ = ("_before", "_widened")

    def __enter__(self) -> None:
        self._before = enter_x64(True)
        self._widened, state.widened = state.widened, True

    def __exit__(self, *exception: object) -> None:
        state.widened = self._widened
        leave_x64(self._before)
