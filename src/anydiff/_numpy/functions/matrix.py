"""`numpy.matrix` with traced entries. SciPy's sparse matrices return one from `sum`, `todense` and `+`."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from anydiff._numpy.functions.creation import array_
from anydiff._numpy.functions.indexing import getitem, setitem
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.table import add, rule
from anydiff._numpy.trace import refuse
from anydiff._numpy.values import Labelled, array, concrete

_REDUCTIONS = ("sum", "mean", "max", "min", "prod", "std", "var")


def as_matrix(a: Any) -> Any:
    return Matrix(np.atleast_2d(a)) if type(a) is Proxy else np.atleast_2d(a).view(np.matrix)


def bare(a: Any) -> Any:
    """An operand as an array."""
    return a.array if type(a) is Matrix else array(np.asarray(a) if type(a) is np.matrix else a)


def matrix_operator(name: str, a: Any, b: Any) -> Any:
    """`a <name> b`, where one of them is a matrix."""
    x, y = bare(a), bare(b)
    if name == "pow":
        return as_matrix(np.linalg.matrix_power(x, concrete(b)))
    if name == "mul" and x.ndim and y.ndim:
        return as_matrix(x @ np.atleast_2d(y))
    return as_matrix(getattr(operator, f"__{name}__")(x, y))


class Matrix(Labelled):
    """NumPy's functions take it for the bare array, and plain runs then check that this made no difference."""

    __array_priority__ = Proxy.__array_priority__ + 1
    __class__: Any = property(lambda self: np.matrix)

    A = property(lambda self: self.array)
    A1 = property(lambda self: self.array.ravel())
    T = property(lambda self: Matrix(self.array.T))
    H = property(lambda self: Matrix(self.array.T.conj()))
    I = property(lambda self: Matrix(np.linalg.inv(self.array)))  # noqa: E741

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "size", "dtype", "item", "tolist", "flat"):
            return getattr(self.array, name)
        if name in _REDUCTIONS:
            return functools.partial(self._reduced, name)
        if name in ("astype", "conj", "copy", "diagonal", "flatten", "ravel", "reshape", "transpose"):
            return lambda *args, **kwargs: as_matrix(getattr(self.array, name)(*args, **kwargs))
        if name.startswith("_") or not hasattr(np.matrix, name):
            raise AttributeError(f"'matrix' object has no attribute {name!r}")
        return refuse(f"numpy.matrix.{name}", hint="Make it an array first, with np.asarray.")

    def _reduced(self, name: str, axis: Any = None, **options: Any) -> Any:
        value = getattr(self.array, name)(axis, keepdims=axis is not None, **options)
        return value if axis is None else Matrix(value)

    def dot(self, other: Any) -> Any:
        return as_matrix(np.dot(self.array, bare(other)))

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, key: Any) -> Any:
        value = getitem(self.array, key)
        is_column = isinstance(key, tuple) and len(key) > 1 and np.isscalar(key[1])
        if value.ndim == 1 and is_column:
            return Matrix(value[:, None])
        return as_matrix(value) if value.ndim else value

    def __setitem__(self, key: Any, value: Any) -> None:
        value = bare(value)
        is_vector = value.ndim == 2 and self.array[key].ndim == 1
        setitem(self.array, key, value.reshape(-1) if is_vector else value)

    def __neg__(self) -> Any:
        return Matrix(-self.array)

    def __abs__(self) -> Any:
        return Matrix(abs(self.array))

    def __float__(self) -> float:
        return float(self.array)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        return self.array.__array__(*args, **kwargs)


for _name in ("add", "sub", "mul", "truediv", "matmul", "pow", "lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Matrix, f"__{_name}__", lambda a, b, name=_name: matrix_operator(name, a, b))
    setattr(Matrix, f"__r{_name}__", lambda b, a, name=_name: matrix_operator(name, a, b))


@rule("matrix")
def matrix(data: Any, dtype: Any = None, copy: bool = True) -> Any:
    if (a := bare(data)).ndim > 2:
        raise ValueError("matrix must be 2-dimensional")
    return as_matrix(array_(a, dtype, copy=copy or None))


add("numpy", "asmatrix", lambda data, dtype=None: matrix(data, dtype, copy=False))
