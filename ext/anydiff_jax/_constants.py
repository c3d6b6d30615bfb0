"""How JAX takes in a NumPy constant.

jaxlib keeps it by reference and remembers it by identity alone. So a buffer that `f` fills anew changes what was
traced before, and an array that one function met in float32 comes back rounded in a float64 call. This handler
does what jaxlib's does, with the dtype in the key, and within anydiff's runs it takes a copy.
"""

from __future__ import annotations

import functools
import threading
import weakref
from typing import Any

import numpy as np
from jax._src import dtypes, literals

from anydiff.extend import Arrays, Invoke, Runner


class _State(threading.local):
    copying = False


_SMALL = 16
"""An array of up to this many entries is cheaper to take in again than to remember."""
_state = _State()
_known: dict[tuple[int, Any, bool], tuple[weakref.ref[Any], weakref.ref[Any]]] = {}


def _canonicalize(a: np.ndarray) -> Any:
    dtype, copying = dtypes.canonicalize_dtype(a.dtype), _state.copying
    if a.size <= _SMALL:
        return literals.TypedNdArray(np.array(a, dtype, copy=copying or None))
    key = id(a), dtype, copying
    source, known = _known.get(key, (None, None))
    result = known() if source and known and source() is a else None
    if result is None or (copying and not np.array_equal(np.asarray(result), a.astype(dtype, copy=False))):
        result = literals.TypedNdArray(np.array(a, dtype, copy=copying or None))
        _known[key] = weakref.ref(a), weakref.ref(result, functools.partial(_known.pop, key))
    return result


@functools.cache
def _install() -> None:
    dtypes.register_canonicalize_value_handler(np.ndarray, _canonicalize)


def with_copies(runner: Runner) -> Runner:
    _install()

    def run(invoke: Invoke, xs: Arrays, constants: Arrays) -> tuple[Arrays, Any]:
        outer, _state.copying = _state.copying, True
        try:
            return runner(invoke, xs, constants)
        finally:
            _state.copying = outer

    return run
