"""Single arrays: which framework one belongs to, and moving it to another."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from anydiff._protocol.arrays import Array, Arrays, Spec, dtype_name
from anydiff._protocol.framework import NUMPY, Framework
from anydiff._protocol.registry import loaded_frameworks

PYTHON_NUMBERS = (bool, int, float, complex)

# Below this many entries, a copy through NumPy is quicker than the DLPack handshake.
_DLPACK_SIZE = 8192

_REAL = {"complex128": "float64", "complex64": "float32"}
_WIDTH = {"float16": 1, "bfloat16": 1, "float32": 2, "float64": 3}
_EPS = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}


def _find_owner(cls: type) -> Framework | None:
    if NUMPY.owns(cls):
        return NUMPY
    if cls.__module__ == "builtins":
        return None
    if own := vars(cls).get("__anydiff_framework__"):  # The recorder's, which has no backend.
        return own  # type: ignore[no-any-return]
    return next((framework for framework in loaded_frameworks() if framework.owns(cls)), None)


_owner: Callable[[type], Framework | None] = functools.lru_cache(maxsize=1024)(_find_owner)


def owner(value: object) -> Framework | None:
    """The framework of an array, or `None` for anything else."""
    return _owner(type(value))


def framework_of(a: Array) -> Framework:
    return _owner(type(a)) or NUMPY


def leading(arrays: Arrays) -> Array:
    """The array whose framework a computation on all of `arrays` takes place in."""
    lead = None
    for a in arrays:
        framework = framework_of(a)
        if framework is not NUMPY:
            if len(arrays) == 1 or framework.is_traced(a):
                return a
            lead = a if lead is None else lead
    return lead if lead is not None else arrays[0] if arrays else np.float64(0)


def namespace_of(*arrays: Array) -> Any:
    lead = leading(arrays)
    return framework_of(lead).namespace(lead)


def spec_of(a: Array) -> Spec:
    return framework_of(a).spec(a)


def is_traced(a: Array) -> bool:
    return framework_of(a).is_traced(a)


def precision(specs: Iterable[Spec]) -> str:
    """The widest real dtype among `specs`."""
    if type(specs) is list and len(specs) == 1 and specs[0].dtype in _WIDTH:
        return str(specs[0].dtype)
    reals = [_REAL.get(spec.dtype, spec.dtype) for spec in specs if spec.is_inexact]
    return max(reals, key=lambda dtype: _WIDTH.get(dtype, 0), default="float64")


def eps_of(specs: Iterable[Spec]) -> float:
    """The machine epsilon of the coarsest among `specs`."""
    return max((_EPS.get(precision([spec]), _EPS["float64"]) for spec in specs), default=_EPS["float64"])


def at_precision(spec: Spec, real: str) -> Spec:
    """`spec` at the precision of the dtype `real`. Integers stay as they are."""
    if spec.is_complex:
        return Spec(spec.shape, "complex128" if real == "float64" else "complex64")
    return Spec(spec.shape, real) if spec.is_inexact else spec


def cast(a: Array, dtype: str) -> Array:
    if dtype_name(getattr(a, "dtype", None)) == dtype:  # The commonest case, at a third of the cost.
        return a
    framework = framework_of(a)
    return a if framework.spec(a).dtype == dtype else framework.astype(a, dtype)


def convert(a: Array, target: Framework, device: Any = None, *, copy: bool = False) -> Array:
    """`a` as an array of `target`. With `copy`, writing to either cannot change the other."""
    source = framework_of(a)
    if source is target:
        return target.copy(a) if copy else a
    exported = source.export(a)
    return a if exported is None else target.adopt(exported, device, copy=copy)


def device_beside(a: Array, target: Framework) -> Any:
    """The device for an array of `target` that will meet `a`."""
    return target.device(a) if owner(a) is target else None


def hand_over(a: Array, target: Framework, device: Any = None) -> Array:
    """`convert` for an array that nothing else refers to, so that `target` may take over its memory."""
    source = framework_of(a)
    if source is target:
        return a
    if source.mutable:
        return target.adopt(source.export(a), device)
    if target is not NUMPY and math.prod(a.shape) >= _DLPACK_SIZE:
        return target.adopt(a, device)
    exported = source.export(a)
    return a if exported is None else target.adopt(exported, device, copy=True)


def is_abstract(a: Array) -> bool:
    """Whether `a` stands for values that are not known yet, as under compilation."""
    return framework_of(a).concrete(a) is None


def is_on_host(a: Array) -> bool:
    """Whether NumPy can share the memory of `a`."""
    return not is_abstract(a) and owner(framework_of(a).export(a)) is NUMPY


def value_of(a: Array) -> Array:
    """`a`, which must not be abstract, without its trace."""
    return framework_of(a).concrete(a)


def to_numpy(a: Array) -> Array | None:
    """The value of `a`, traced or not, or `None` if it is abstract."""
    value = framework_of(a).concrete(a)
    return None if value is None else np.asarray(convert(value, NUMPY))


def real_vector(arrays: Arrays) -> Array:
    """Concrete arrays end to end, each complex one as its real and then its imaginary parts."""
    values = [np.ravel(np.asarray(to_numpy(a))) for a in arrays]
    parts = [part for a in values for part in ((a.real, a.imag) if a.dtype.kind == "c" else (a,))]
    return np.concatenate([np.zeros(0), *parts])


def zeros(spec: Spec, like: Array) -> Array:
    """Zeros in the framework, and on the device, of `like`."""
    framework = framework_of(like)
    xp = framework.namespace(like)
    return xp.zeros(spec.shape, dtype=getattr(xp, spec.dtype), device=framework.device(like))


def add(a: Array | None, b: Array | None) -> Array | None:
    return b if a is None else a if b is None else a + b


def dense(tangents: Arrays, primals: Arrays) -> list[Array]:
    """`tangents` with each `None` spelt out."""
    return [zeros(spec_of(p), p) if t is None else t for t, p in zip(tangents, primals, strict=True)]
