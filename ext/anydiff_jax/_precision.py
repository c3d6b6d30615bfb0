"""float64 for one call, while JAX's global flag stays off."""

from __future__ import annotations

import functools
import weakref
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np
from jax._src import dtypes, literals


def wide() -> AbstractContextManager[Any]:
    _key_constants_by_precision()
    return jax.enable_x64(True)


@functools.cache
def _key_constants_by_precision() -> None:
    """jaxlib remembers its version of a NumPy constant by identity alone.

    An array that one function met in float32 would come back rounded in a float64 call, and the other way
    round. This does what jaxlib's own handler does, with the dtype in the key.
    """
    sources: dict[tuple[int, Any], tuple[weakref.ref[Any], weakref.ref[Any]]] = {}

    def canonicalize(a: np.ndarray) -> Any:
        dtype = dtypes.canonicalize_dtype(a.dtype)
        key = id(a), dtype
        source, known = sources.get(key, (None, None))
        if source is None or known is None or source() is not a or (result := known()) is None:
            result = literals.TypedNdArray(np.asarray(a, dtype))
            sources[key] = weakref.ref(a), weakref.ref(result, lambda _: sources.pop(key, None))
        return result

    dtypes.register_canonicalize_value_handler(np.ndarray, canonicalize)
