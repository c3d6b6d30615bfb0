"""Which of MLX's arrays are traced, and reading their values without harm.

MLX has no type for traced arrays, only a hidden flag. Each transformation clears the flags that it reaches, and
an evaluation erases the graph of all that it passes without one. So reading a value after a nested transformation
loses the outer derivative, unless that happens inside a custom pullback, where MLX keeps every graph.
"""

from __future__ import annotations

import contextlib
import contextvars
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, TypeAlias, TypeVar

import mlx.core as mx
import numpy as np

from anydiff.extend import Array, Arrays

T = TypeVar("T")
State: TypeAlias = Literal["ours", "user's", "isolated"]
"""Whose code is running. That which is isolated has only plain inputs, whatever transformation is outside."""

_ZERO = mx.array(0.0)
_STATE = contextvars.ContextVar[State]("anydiff_mlx_state", default="ours")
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
    return is_surely_traced(a) if _STATE.get() == "isolated" or id(a) in _constants else is_transforming()


def constant(a: Array) -> Array:
    """`a`, noted as one that no transformation follows."""
    _constants[id(a)] = a
    return a


@contextlib.contextmanager
def running(state: State) -> Iterator[None]:
    token = _STATE.set(state)
    try:
        yield
    finally:
        _STATE.reset(token)


def _evaluate(arrays: Arrays) -> bool:
    try:
        mx.eval(*arrays)
    except (ValueError, RuntimeError) as error:
        if lacks_value(error):
            return False
        raise
    return True


def lacks_value(error: Exception) -> bool:
    return "during function transformations" in str(error) or "without a primitive" in str(error)


def concrete(a: Array) -> Array | None:
    if not is_traced(a):
        return a if id(a) in _constants or _evaluate([a]) else None  # It may be left over from a compilation.
    # NumPy has no bfloat16.
    readable = a.astype(mx.float32) if a.dtype == mx.bfloat16 else a
    if not keeping_graphs(lambda: _evaluate([readable])):
        return None
    return constant(mx.array(np.asarray(readable), dtype=a.dtype))


class _Nested(BaseException):
    """Stops the user's code before it starts a transformation. No handler of errors may catch it."""


def guarded(run: Callable[[], T]) -> T:
    """`run()`, which is the user's code and may read any value. If it nests, it starts again and keeps graphs."""
    if _STATE.get() != "isolated":
        with contextlib.suppress(_Nested), running("user's"):
            return run()
        with running("ours"):
            return keeping_graphs(run)
    return run()


def transformed(run: Callable[[Arrays], Sequence[Arrays]], xs: Arrays) -> list[Arrays]:
    """The lists of arrays from `run(xs)`, which applies one of MLX's transformations."""
    is_nested, state = is_transforming(), _STATE.get()
    if is_nested and state == "user's":
        raise _Nested
    # An input that has lost its flag would be cut from the outer transformation.
    is_lost = is_nested and not all(map(has_flag, xs))
    flagged = keeping_graphs(lambda: [x[None][0] for x in xs]) if is_lost else list(xs)
    with running("ours"):
        results = list(run(flagged))
        if is_nested and state == "isolated":  # A flag that is left over would look like a closure's.
            return [[a if (value := concrete(a)) is None else value for a in each] for each in results]
    if is_nested:
        keeping_graphs(lambda: _evaluate(results))  # Now they can be printed.
    return results
