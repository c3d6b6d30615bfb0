"""The arrays of the backend: a shape, a column of CasADi's scalars, and the NumPy value if it is known."""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from anydiff.extend import Escapes, errors
from anydiff_casadi import _limits
from anydiff_casadi._trace import Trace, Variable, join


class NeedsValue(errors.UntraceableError):
    """Code asked for the numbers in a traced array."""


@functools.cache
def namespace() -> Any:
    """Imported late, since its functions make these arrays."""
    return importlib.import_module("anydiff_casadi._namespace").xp


def _method(name: str) -> Callable[..., Any]:
    return lambda self, *args, **options: getattr(namespace(), name)(self, *args, **options)


def _operator(name: str, is_reflected: bool = False) -> Callable[..., Any]:
    def apply(self: SXArray, other: Any) -> Any:
        if not isinstance(other, (SXArray, float, int, complex, np.ndarray, np.generic)):
            return NotImplemented
        function = getattr(namespace(), name)
        return function(other, self) if is_reflected else function(self, other)

    return apply


def _operators(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(name), _operator(name, is_reflected=True)


class Deferred(NamedTuple):
    """A column that is `formula` of the columns of `operands`."""

    formula: Callable[..., Any]
    operands: Sequence[SXArray]


class SXArray:
    """It is one of three things, and never changes.

    - A constant has a value and no trace.
    - In an uncompiled call, an array of floats that depends on `x` has both.
    - While compiling, an array that depends on an argument has a trace and no value.

    Whatever its dtype, its scalars are doubles, in C order.
    """

    __slots__ = (
        "dtype",
        "expression",
        "is_differentiated",
        "shape",
        "trace",
        "value",
        "variable",
        "weak_type",
    )
    __array_ufunc__ = None  # NumPy's operators then leave it to ours.

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], value: Any, trace: Trace | None, expression: Any
    ) -> None:
        self.shape, self.dtype, self.value, self.trace = shape, dtype, value, trace
        self.expression = expression
        """Its scalars, how to build them, or for a constant at first `None`."""
        self.is_differentiated = False
        """Whether a derivative may flow through it. Data that is merely unknown has a trace, but none."""
        self.variable: Variable | None = None
        """Set if it is an input, for which a derivative may take an alias."""
        self.weak_type = False
        """Whether it stands for a Python number, which takes the precision of the arrays that it meets."""

    @property
    def sx(self) -> Any:
        """Its scalars. They are built late, so that a run that is too large is refused before it takes long."""
        pending = [self]
        while pending:  # A long loop is too deep for recursion.
            a = pending[-1]
            expression = a.expression
            if expression is None:
                a.expression = _column(a.value)
            elif type(expression) is Deferred:
                if missing := [b for b in expression.operands if type(b.expression) is not ca.SX]:
                    pending += missing
                    continue
                a.expression = expression.formula(*[b.expression for b in expression.operands])
            pending.pop()
        return self.expression

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        if self.value is None:
            return f"SXArray({self.dtype}{list(self.shape)})"
        return f"SXArray({self.value!r}{', traced' if self.trace else ''})"

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return namespace()

    def known(self) -> Any:
        """Its value, for a use that has no derivative."""
        if self.value is None:
            raise NeedsValue(
                f"`<f>` needs a value that is not known while compiling: {Escapes.locate('a branch or a mask')}",
                "Choose with `where`, or give the backend compile=False.",
            )
        return self.value

    def _released(self) -> Any:
        """Its value, for a use that would lose a derivative."""
        if self.value is not None and operand(self).trace is not None:
            raise NeedsValue(
                f"`<f>` turns a traced value into plain numbers: {Escapes.locate('a conversion')}",
                "Use `anydiff.namespace(x)`, or wrap that code: `ad.DifferentiateWith(g, ad.FiniteDiff())`.",
            )
        return self.known()

    def __bool__(self) -> bool:
        return bool(self.known())

    def __int__(self) -> int:
        return int(self.known())

    def __index__(self) -> int:
        return range(self.known()).stop

    def __float__(self) -> float:
        return float(self._released())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._released(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return np.array(self._released()).__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return np.empty(0).__dlpack_device__()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[SXArray]:
        return map(self.__getitem__, range(len(self)))

    def reshape(self, *shape: Any) -> Any:
        return namespace().reshape(self, shape[0] if len(shape) == 1 else shape)

    device = "cpu"
    __getitem__ = _method("index")
    __neg__, __pos__, __abs__, __invert__ = map(_method, ("negative", "positive", "abs", "bitwise_invert"))
    T, mT, real, imag = map(property, map(_method, ("transpose", "matrix_transpose", "real", "imag")))
    astype, conj, ravel, dot = map(_method, ("astype", "conj", "ravel", "dot"))
    sum, prod, mean, max, min = map(_method, ("sum", "prod", "mean", "max", "min"))
    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("remainder")
    __pow__, __rpow__ = _operators("pow")
    __matmul__, __rmatmul__ = _operators("matmul")
    __and__, __rand__ = _operators("bitwise_and")
    __or__, __ror__ = _operators("bitwise_or")
    __xor__, __rxor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__ = _operators("bitwise_right_shift")
    __lt__, __gt__ = _operators("less")
    __le__, __ge__ = _operators("less_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")


def _column(value: Any) -> Any:
    if value.dtype.kind == "c":
        raise _limits.complex_value()
    return (
        ca.SX(value.item() + 0.0) if value.size == 1 else ca.SX(ca.DM(value.astype(float).ravel().tolist()))
    )


def constant(value: Any) -> SXArray:
    """For a NumPy array or scalar."""
    return SXArray(value.shape, value.dtype, value, None, None)


def traced(shape: tuple[int, ...], dtype: Any, value: Any, expression: Any, *sources: Any) -> SXArray:
    """The result of an operation on `sources`. It is a constant if it could neither vary nor have a derivative."""
    trace = join([a.trace for a in sources])
    if 0 in shape:
        return constant(np.zeros(shape, dtype))
    if value is not None and (trace is None or dtype.kind in "biu"):
        return constant(value)
    if dtype.kind == "c":
        raise _limits.complex_value()
    result = SXArray(shape, dtype, value, trace, expression)
    result.is_differentiated = dtype.kind == "f" and any(a.is_differentiated for a in sources)
    return result


def derived(
    shape: tuple[int, ...], dtype: Any, value: Any, formula: Callable[..., Any], *operands: SXArray
) -> SXArray:
    """`traced`, for a `formula` of the columns of `operands`."""
    return traced(shape, dtype, value, Deferred(formula, operands), *operands)


def unchanged(column: Any) -> Any:
    return column


class Source(NamedTuple):
    """Stands for operands in `traced`."""

    trace: Trace | None
    is_differentiated: bool


def symbol(source: Source, like: Any, value: Any = None, parent: Variable | None = None) -> SXArray:
    """A new input of the source's trace, with the shape and dtype of `like`."""
    trace, shape, dtype = source.trace, tuple(like.shape), np.dtype(like.dtype)
    assert trace is not None
    if dtype.kind == "c":
        raise _limits.complex_input()
    trace.spend(math.prod(shape))
    trace.variables.append(variable := Variable(shape, value, parent))
    result = traced(shape, dtype, value, variable.symbols[0], source)
    result.weak_type = getattr(like, "weak_type", False)
    return result


def inputs(source: Source, likes: Sequence[SXArray], *, has_values: bool) -> list[SXArray]:
    """The symbols that a user's function is run on."""
    results = []
    for a in likes:
        results.append(x := symbol(source, a, a.value if has_values else None, a.variable))
        x.variable = x.trace.variables[-1] if x.trace else None
    return results


def operand(a: Any) -> SXArray:
    """An array for a number, a NumPy array or nested lists. One that has outlived its trace is a constant."""
    if type(a) is SXArray:
        return a if a.trace is None or not a.trace.is_closed else constant(a.known())
    if isinstance(a, (list, tuple)) and _holds_array(a):
        return operand(namespace().stack(a))
    result = constant(np.array(a))  # A copy, since its owner may write to it later.
    result.weak_type = type(a) in (int, float, complex)
    return result


def _holds_array(a: Any) -> bool:
    return type(a) is SXArray or (isinstance(a, (list, tuple)) and any(map(_holds_array, a)))


def column_of(arrays: Any) -> Any:
    """The scalars of `arrays`, end to end."""
    return joined(*[a.sx for a in arrays])


def joined(*columns: Any) -> Any:
    return columns[0] if len(columns) == 1 else ca.vcat([ca.SX(0, 1), *filter(ca.SX.nnz, columns)])
