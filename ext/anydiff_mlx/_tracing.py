"""Which of MLX's arrays are traced, and reading their values without harm.

MLX has no type for traced arrays, only a hidden flag. Evaluating an array that lacks the flag erases its graph, and
each transformation clears the flags that it reaches. So a value that is read after a nested transformation loses
its outer derivative, unless it is read inside a custom pullback, where MLX keeps every graph.
"""

from __future__ import annotations

import contextlib
import contextvars
import weakref
from collections.abc import Callable, Iterator
from typing import TypeVar

import mlx.core as mx
import numpy as np

from anydiff.extend import Array, Arrays

T = TypeVar("T")

_ZERO = mx.array(0.0)
_ISOLATED = contextvars.ContextVar("anydiff_mlx_isolated", default=False)
_constants: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


def keeping_graphs(run: Callable[[], T]) -> T:
    """`run()`, inside a custom pullback. Every array that it makes has the flag."""
    results = []

    def pullback(x: Array, dy: Array, y: Array) -> Array:
        results.append(run())
        return dy

    identity = mx.custom_function(lambda x: x)
    identity.vjp(pullback)
    mx.vjp(identity, [_ZERO], [_ZERO])
    return results[0]


def _probes() -> tuple[Array, Array]:
    """Two arrays that can never be evaluated: one without the flag, and one with it."""
    placeholders: list[Array] = []
    mx.vmap(lambda a: placeholders.append(a) or a)(mx.zeros(1))  # type: ignore[func-returns-value]
    return placeholders[0], keeping_graphs(lambda: -placeholders[0])


_UNFLAGGED, _FLAGGED = _probes()


def has_flag(a: Array) -> bool:
    """Within a transformation, `async_eval` objects to the flag before it finds that it cannot evaluate."""
    try:
        mx.async_eval(mx.depends(_UNFLAGGED, a))
    except (ValueError, RuntimeError) as error:
        return "async_eval" in str(error)
    raise AssertionError("A placeholder has no value.")


def is_transforming() -> bool:
    return has_flag(_FLAGGED)


def is_surely_traced(a: Array) -> bool:
    return has_flag(a) and not has_flag(
        _ZERO
    )  # Where every graph is kept, every array seems to have the flag.


def is_traced(a: Array) -> bool:
    """Since flags get cleared, any array that is not known to be constant may be traced."""
    return is_surely_traced(a) if _ISOLATED.get() or id(a) in _constants else is_transforming()


def constant(a: Array) -> Array:
    """`a`, noted as one that no transformation follows."""
    _constants[id(a)] = a
    return a


@contextlib.contextmanager
def isolated(is_on: bool = True) -> Iterator[None]:
    """The time in which all inputs are plain values, whatever transformation is running outside."""
    token = _ISOLATED.set(is_on)
    try:
        yield
    finally:
        _ISOLATED.reset(token)


def _evaluate(arrays: Arrays) -> bool:
    try:
        mx.eval(*arrays)
    except ValueError as error:
        if lacks_value(error):
            return False
        raise
    return True


def lacks_value(error: Exception) -> bool:
    return "during function transformations" in str(error)


def concrete(a: Array) -> Array | None:
    if not is_traced(a):
        return a
    # NumPy has no bfloat16.
    readable = a.astype(mx.float32) if a.dtype == mx.bfloat16 else a
    if not keeping_graphs(lambda: _evaluate([readable])):
        return None
    return constant(mx.array(np.asarray(readable), dtype=a.dtype))


def preserved(results: Arrays) -> list[Array]:
    """The results of a transformation, made safe for one around it: evaluated, and with the flag again."""

    def run() -> list[Array]:
        flagged = [a[None][0] for a in results]
        _evaluate(flagged)
        return flagged

    return keeping_graphs(run) if not _ISOLATED.get() and is_transforming() else list(results)
