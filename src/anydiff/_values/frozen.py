"""Which arguments compiled code may hold on to, and how it tells that one has changed."""

from __future__ import annotations

import enum
import functools
import types
from typing import Any

import numpy as np

from anydiff._values import tree


class Frozen:
    """A base for anydiff's own objects that a compiled function may hold on to."""


_IMMUTABLE = (
    *(type(None), int, float, complex, str, bytes, range, slice, type(...), enum.Enum, np.generic, np.dtype),
    *(type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, np.ufunc, Frozen),
)


def is_frozen(value: Any) -> bool:
    """Whether a compiled function can tell, from `Arguments.key`, that `value` has changed."""
    if isinstance(value, types.BuiltinMethodType | types.MethodType):
        return is_frozen(value.__self__) and not isinstance(value.__self__, (list, dict))
    if isinstance(value, _IMMUTABLE):
        return True
    if isinstance(value, functools.partial):
        return is_frozen((value.func, value.args, value.keywords))
    leaves, structure = tree.parts(value)
    if structure is not None:
        is_model = getattr(getattr(value, "__dataclass_params__", None), "frozen", True) is False
        return not is_model and all(map(is_frozen, leaves))
    # A compiled or decorated function is as fixed as the one inside it.
    if callable(value) and hasattr(value, "__wrapped__"):
        return is_frozen(value.__wrapped__)
    writable = hasattr(value, "__dict__") and not _overrides(type(value), "__setattr__")
    return (
        not writable
        and _overrides(type(value), "__hash__")
        and _hash(value) is not None
        and not _is_array(value)
    )


def _overrides(cls: type, name: str) -> bool:
    return getattr(cls, name) is not getattr(object, name)


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__")


def _hash(value: Any) -> int | None:
    try:
        return hash(value)
    except TypeError:
        return None


def freeze(value: Any) -> Any:
    if value is None:
        return None
    leaves, structure = tree.parts(value)
    if structure is not None:
        return structure, tuple(map(freeze, leaves))
    if isinstance(value, slice):
        return slice, value.start, value.stop, value.step
    hashed = None if _is_array(value) and not isinstance(value, np.generic) else _hash(value)
    # The `Arguments` that are stored with a key keep their objects alive, so an id is not reused.
    return (type(value), id(value)) if hashed is None else (type(value), hashed, value)
