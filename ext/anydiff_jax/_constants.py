"""How JAX takes in a NumPy constant during anydiff's calls.

jaxlib keeps it by reference and remembers it by identity alone. So a buffer that `f` fills anew changes what was
traced before, and an array that one function met in float32 comes back rounded in a float64 call. Within our calls
jaxlib is therefore given an alias, which it has never met, and while `f` runs, a copy. Outside them it is given
what it would have been.
"""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from anydiff.extend import Arrays, Invoke, Runner
from anydiff_jax import _internals


class _State(threading.local):
    widened = False
    """Whether it is anydiff that has turned on `enable_x64`."""
    copying = False
    """Whether the user's function is running."""


_SMALL = 16
"""An array of up to this many entries is cheaper to take in again than to remember."""
state = _State()
_known: dict[tuple[int, Any, bool], tuple[weakref.ref[Any], weakref.ref[Any]]] = {}


def _canonicalize(original: Callable[[Any], Any], a: Any) -> Any:
    if type(a) not in (np.ndarray, np.memmap) or not ((copying := state.copying) or state.widened):
        return original(a)
    dtype = jax.dtypes.canonicalize_dtype(a.dtype)
    if a.size <= _SMALL:
        return original(np.array(a, dtype) if copying else alias(a))
    # A program holds one constant for each object that it meets, so an array must give the same each time.
    key = id(a), dtype, copying
    source, known = _known.get(key, (None, None))
    result = known() if source and known and source() is a else None
    if result is None or (copying and not np.array_equal(np.asarray(result), a.astype(dtype, copy=False))):
        result = original(np.array(a, dtype) if copying else alias(a))
        _known[key] = weakref.ref(a), weakref.ref(result, functools.partial(_known.pop, key))
    return result


def alias(a: Any) -> Any:
    """`a` as an object that jaxlib has never met."""
    return a.view(np.ndarray) if isinstance(a, np.ndarray) else a


def with_copies(runner: Runner) -> Runner:
    def run(invoke: Invoke, xs: Arrays, constants: Arrays) -> tuple[Arrays, Any]:
        outer, state.copying = state.copying, True
        try:
            return runner(invoke, xs, constants)
        finally:
            state.copying = outer

    return run


_internals.wrap_canonicalize(_canonicalize)
