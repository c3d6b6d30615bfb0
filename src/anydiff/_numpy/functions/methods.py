"""The operators, methods and attributes of a proxy."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy import refusals, ties
from anydiff._numpy.functions.creation import array_, astype, copied
from anydiff._numpy.functions.indexing import getitem, setitem
from anydiff._numpy.functions.ufuncs import absolute, constant_power
from anydiff._numpy.memory import ComplexPart
from anydiff._numpy.proxy import ARRAY, PYTHON, SCALAR, Proxy
from anydiff._numpy.steps import Step
from anydiff._numpy.trace import refuse
from anydiff._numpy.values import (
    array,
    concrete,
    dummy,
    find,
    is_native,
    is_real,
    lift,
    load,
    on_concrete,
    result,
    unary,
)
from anydiff._values.arrays import PYTHON_NUMBERS
from anydiff._values.frames import origin_of

_BINARY: dict[str, Any] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "matmul": np.matmul, "divmod": np.divmod},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **{"lshift": np.left_shift, "rshift": np.right_shift},
}
_COMPARISONS: dict[str, Any] = {
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal},
}
_UNARY: dict[str, Any] = {"pos": np.positive, "invert": np.invert}
_ID_SIZE = np.dtype(np.intp).itemsize
_DIRECT = ("add", "sub", "mul", "truediv")

_SAME_AS_FUNCTION = """all any argmax argmin argpartition argsort choose conj conjugate cumprod cumsum
diagonal dot max mean min nonzero prod put ravel repeat round searchsorted squeeze std sum swapaxes take trace
var"""


def _is_operand(other: Any) -> bool:
    known = (*PYTHON_NUMBERS, list, tuple, range, np.generic, np.ndarray)
    return isinstance(other, known) or is_native(other) or hasattr(other, "iloc")


def _is_python_integer(a: Any) -> bool:
    return type(a) is int or (type(a) is Proxy and a.kind == PYTHON and a.dtype.kind == "i")


def _general(ufunc: Any, a: Any, b: Any) -> Any:
    if not (_is_operand(a) and _is_operand(b)):
        return NotImplemented
    if ufunc in (np.add, np.subtract):  # Python's truth values add up as integers.
        a, b = (v * 1 if type(v) is Proxy and v.kind == PYTHON and v.dtype.kind == "b" else v for v in (a, b))
    if ufunc is np.power and all(_is_python_integer(v) for v in (a, b)):
        return concrete(a) ** concrete(b)  # That may be a float, or too large for NumPy.
    value = Proxy.handle("numpy", ufunc)(a, b)
    if type(value) is Proxy and all(
        type(v) in PYTHON_NUMBERS or getattr(v, "kind", 0) == PYTHON for v in (a, b)
    ):
        value.kind = PYTHON
    return value


def _beside(a: Proxy, other: Any) -> tuple[Any, int | None, tuple[int, ...]] | None:
    """`other` for the framework's own operator, and the result's kind and shape, if no promotion is involved."""
    cls, dtype = type(other), a.dtype
    if dtype.kind != "f" or a.tracing.closed:
        return None
    if cls is float or cls is int:
        return float(other), a.kind or None, a._shape
    if cls is Proxy and other.dtype is dtype and other.tracing is a.tracing:
        shape = a._shape if a._shape == other._shape else _broadcast_shapes(a._shape, other._shape)
        return other.native, min(a.kind, other.kind) or None, shape
    if cls is np.float64 and other.dtype is dtype:
        return float(other), (a.kind and SCALAR) or None, a._shape
    if cls is np.ndarray and other.dtype is dtype and not a.tracing.shadows:
        shape = _broadcast_shapes(a._shape, other.shape)
        return a.tracing.constant(other, dtype), None, shape
    return None


_broadcast_shapes = functools.lru_cache(maxsize=1024)(np.broadcast_shapes)
"""It raises NumPy's own error."""


def _binary(name: str, ufunc: Any, reflected: bool) -> Callable[..., Any]:
    if name not in _DIRECT:
        return (lambda a, b: _general(ufunc, b, a)) if reflected else (lambda a, b: _general(ufunc, a, b))
    apply, divides = getattr(operator, name), name == "truediv"

    def method(self: Proxy, other: Any) -> Any:
        # Where no promotion is involved, the framework's operator is NumPy's, at a fraction of the overhead.
        if (beside := _beside(self, other)) is None:
            return _general(ufunc, other, self) if reflected else _general(ufunc, self, other)
        trace, is_proxy = self.tracing, type(other) is Proxy
        pair = (beside[0], self.native) if reflected else (self.native, beside[0])
        value = Proxy(trace, apply(*pair), self.dtype, beside[1], beside[2])
        is_singular = divides and (reflected or type(beside[0]) is not float)
        if self.step or is_singular or trace.has_gaps or (is_proxy and other.step):
            earlier = (self.step, other.step if is_proxy else None)
            value.step = Step(apply, pair, earlier[::-1] if reflected else earlier)
        if is_singular and trace.observed is not None:
            ties.watch_slope(trace, "divide", (), value)
        return value

    return method


def _comparison(name: str, ufunc: Any) -> Callable[..., Any]:
    apply = getattr(operator, name)

    def method(self: Proxy, other: Any) -> Any:
        trace = self.tracing
        if trace.observed is not None and origin_of(sys._getframe(1)) != "anydiff":
            ties.watch_comparison(self)
        if self.kind == ARRAY or type(other) is np.ndarray or (beside := _beside(self, other)) is None:
            return _general(ufunc, self, other)
        if trace.observed is not None:
            ties.watch(trace, ufunc.__name__, (self, other))
        return result(trace, apply(self.native, beside[0]))

    return method


def _pow(self: Proxy, other: Any) -> Any:
    is_square = type(other) is int and other == 2 and self.dtype.kind == "f"
    if is_square and self.step is None and not ((trace := self.tracing).has_gaps or trace.closed):
        # The commonest power has no singular step to remember.
        return Proxy(trace, self.native**2, self.dtype, self.kind or None, self._shape)
    if type(other) not in (int, float) or other == 0 or not is_real(self):
        return _general(np.power, self, other)
    value = constant_power(self, other)
    value.kind = self.kind or value.kind
    return value


def _abs(self: Proxy) -> Any:
    return absolute(self) if is_real(self) else Proxy.handle("numpy", np.absolute)(self)


def _in_place(name: str) -> Callable[..., Any]:
    def method(self: Proxy, other: Any) -> Any:
        value = getattr(self, f"__{name}__")(other)
        if self.kind != ARRAY or value is NotImplemented:
            return value
        if np.shape(value) != self.shape or not np.can_cast(value.dtype, self.dtype, "same_kind"):
            _BINARY[name](dummy(self), np.ones(value.shape, value.dtype), out=dummy(self).copy())
        setitem(self, ..., value)
        return self

    return method


def _function(function: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: Proxy.handle("numpy", function)(*args, **kwargs)


def _method(name: str) -> Callable[..., Any]:
    def method(self: Proxy, *args: Any, **kwargs: Any) -> Any:
        if self.tracing.contact.lenient and ("dim" in kwargs or "keepdim" in kwargs):  # A tensor's keywords.
            return _native(self, name)(*args, **kwargs)
        if name in self.tracing.framework.unlike_numpy:
            self.tracing.contact.used_ambiguous_method = True
        return Proxy.handle("numpy", getattr(np, name))(self, *args, **kwargs)

    return method


def _native(self: Proxy, name: str) -> Any:
    def call(value: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(value, name)(*args, **kwargs)

    if callable(getattr(self.native, name)):
        return lambda *args, **kwargs: Proxy.handle("framework", call)(self, *args, **kwargs)
    return Proxy.handle("framework", getattr)(self, name)


def _getattr(self: Proxy, name: str) -> Any:
    """An attribute that NumPy's value lacks, or that has no rule."""
    is_missing = not (self.tracing.contact.lenient or hasattr(self.__class__, name))
    if name.startswith("_") or name in Proxy.__slots__ or is_missing:
        raise AttributeError(f"'{self.__class__.__name__}' object has no attribute {name!r}")
    if name == "numpy" and hasattr(self.native, name):
        refuse(".numpy()", "would drop its derivative", "Use `stop_gradient` if that is meant.")
    if name in ("detach", "data") and self.is_traced and hasattr(self.native, "detach"):
        refuse(f".{name}", "hides whether the cut is meant", "Use `stop_gradient` if it is.")
    if hasattr(self.__class__, name):
        if self.tracing.closed or not self.is_traced or self.dtype.kind not in "fc":
            return getattr(self.concrete(), name)
        refuse(f"ndarray.{name}")
    if not hasattr(self.native, name):
        raise AttributeError(f"'{self.__class__.__name__}' object has no attribute {name!r}")
    return _native(self, name)


def _one_or_many(args: tuple[Any, ...]) -> Any:
    return args[0] if len(args) == 1 else args


def item(self: Any, *index: Any) -> Any:
    if not index and self.kind != ARRAY:
        return Proxy(self.tracing, self.native, self.dtype, PYTHON)
    if not index and self.size != 1:
        raise ValueError("can only convert an array of size 1 to a Python scalar")
    key = _one_or_many(index) if index else 0
    entry = getitem(self if isinstance(key, tuple) else self.reshape(-1), key) if self.ndim else self
    return Proxy(entry.tracing, entry.native, entry.dtype, PYTHON)


def _tolist(self: Proxy) -> Any:
    return [_tolist(row) for row in self] if self.ndim else item(self)


def _put(self: Proxy, function: Any, *args: Any, **kwargs: Any) -> None:
    setitem(self, ..., function(self, *args, **kwargs))


def _view(self: Proxy, *args: Any, **kwargs: Any) -> Any:
    for wanted in (*args, *kwargs.values()):
        if isinstance(wanted, (int, tuple)) and self.tracing.contact.lenient:
            return _native(self, "view")(*args)
        if wanted is not np.ndarray and isinstance(wanted, type) and issubclass(wanted, np.ndarray):
            refuse(wanted.__name__, *refusals.SUBCLASS)
        if wanted is not np.ndarray and np.dtype(wanted) != self.dtype:
            refuse("ndarray.view with another type")
    return self[...]


def _layout(self: Proxy) -> Any:
    """A NumPy array with the same layout."""
    self.shared()
    return self.locate()


def _conjugate(self: Proxy, *args: Any) -> Any:
    """Unlike the function, the method gives a real array itself, and no copy."""
    return self if self.dtype.kind != "c" and not args else _method("conjugate")(self, *args)


def _base(self: Proxy) -> Any:
    """The array that it is a view of, if any."""
    if (real := getattr(self, "real_array", None)) is not None:
        return load(real.base)
    if (memory := self.memory) is None or self.locate == memory.ids:
        return None
    whole = Proxy(self.tracing, memory.read(memory.ids()), self.dtype, ARRAY)
    whole.memory, whole.seen, whole.locate = memory, memory.version, memory.ids
    return whole


def _part(name: str, combine: Callable[[Any, Any], Any]) -> property:
    def put(self: Proxy, value: Any) -> None:
        setitem(self, ..., combine(self, array(value)))

    def get(self: Proxy) -> Any:
        part = getattr(np, name)(self)
        if self.dtype.kind == "c" and self.kind == ARRAY:
            tracing, select = self.tracing, getattr(self.tracing.xp, name)
            part.memory = ComplexPart(
                self.shared(), part.dtype, lambda: select(self.native), lambda a: put(self, Proxy(tracing, a))
            )
            part.kind, part.seen, part.locate = ARRAY, part.memory.version, part.memory.ids
        return part

    return property(get, put)


class _Flat:
    def __init__(self, a: Any) -> None:
        self._a = a

    def __len__(self) -> int:
        return int(self._a.size)

    def __iter__(self) -> Any:
        return iter(self._a.reshape(-1))

    def __getitem__(self, key: Any) -> Any:
        return self._a.flatten()[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        np.put(self._a, np.arange(self._a.size)[concrete(key)], value)


def set_flat(a: Any, key: Any, value: Any) -> None:
    _Flat(a)[key] = value


_OTHERS: dict[str, Any] = {
    "__getitem__": getitem,
    "__setitem__": setitem,
    "__getattr__": _getattr,
    "__pow__": _pow,
    "__abs__": _abs,
    "__neg__": lambda self: unary(self, operator.neg, False) if is_real(self) else np.negative(self),
    "__contains__": lambda self, value: bool(np.any(self == value)),
    "__round__": lambda self, digits=None: int(np.round(self)) if digits is None else np.round(self, digits),
    "__trunc__": lambda self: int(self),
    "__floor__": lambda self: int(np.floor(self)),
    "__ceil__": lambda self: int(np.ceil(self)),
    "__array_wrap__": lambda self, a, *context: a,
    "__copy__": lambda self: copied(self, "K"),
    "__deepcopy__": lambda self, memo: copied(self, "K"),
    "astype": astype,
    "clip": lambda self, min=None, max=None, out=None, **options: np.clip(self, min, max, out, **options),
    "compress": lambda self, condition, *args, **kwargs: np.compress(condition, self, *args, **kwargs),
    "conj": _conjugate,
    "conjugate": _conjugate,
    "copy": copied,
    "fill": lambda self, value, /: setitem(self, ..., value),
    "flatten": lambda self, order="C": np.ravel(self, order).copy(),
    "item": item,
    "partition": lambda self, kth, axis=-1, *args, **kwargs: _put(
        self, np.partition, kth, int(axis), *args, **kwargs
    ),
    "reshape": lambda self, *shape, **options: _function(np.reshape)(self, _one_or_many(shape), **options),
    "setflags": lambda self, *args, **kwargs: _layout(self).setflags(*args, **kwargs),
    "sort": lambda self, axis=-1, *args, **kwargs: _put(self, np.sort, int(axis), *args, **kwargs),
    "to_device": lambda self, device, /, *, stream=None: np.astype(
        self, self.dtype, copy=False, device=device
    ),
    "tolist": _tolist,
    "transpose": lambda self, *axes: np.transpose(self, _one_or_many(axes) if axes else None),
    "view": _view,
    "T": property(lambda self: np.transpose(self) if self.ndim else self),
    "mT": property(lambda self: np.swapaxes(self, -1, -2)),
    "base": property(_base),
    "device": property(lambda self: "cpu"),
    "flags": property(lambda self: _layout(self).flags),
    "flat": property(_Flat, lambda self, value: set_flat(self, slice(None), value)),
    "imag": _part("imag", lambda z, value: z.real + 1j * value),
    "itemsize": property(lambda self: self.dtype.itemsize),
    "nbytes": property(lambda self: self.dtype.itemsize * self.size),
    "strides": property(lambda self: tuple(n // _ID_SIZE * self.itemsize for n in _layout(self).strides)),
    "real": _part("real", lambda z, value: value + 1j * z.imag if z.dtype.kind == "c" else value),
}


def on_constant(this: Any, name: str, args: Any, kwargs: Any) -> Any:
    """A method of a real NumPy array, called with a proxy."""
    if name in _SAME_AS_FUNCTION.split():
        return getattr(np, name)(this, *args, **kwargs)
    if name in ("clip", "compress", "fill", "reshape") or name.startswith("__"):
        return getattr(Proxy, name)(
            this if name in ("fill", "__setitem__") else _lifted(this, args), *args, **kwargs
        )
    return on_concrete(getattr(this, name))(*args, **kwargs)


def _lifted(a: Any, args: Any) -> Proxy:
    trace = find(args).tracing  # type: ignore[union-attr]
    return Proxy(trace, lift(trace, a))


def as_scalar_type(cls: Any, value: Any) -> Any:
    """`np.float64(value)` and its like."""
    a = array_(value, cls)
    if type(a) is Proxy and not a.ndim:
        a.kind = SCALAR
    return a[()] if type(a) is np.ndarray else a


def _attach() -> None:
    members = {name: _method(name) for name in _SAME_AS_FUNCTION.split()}
    for name, ufunc in _BINARY.items():
        members[f"__{name}__"], members[f"__r{name}__"] = (
            _binary(name, ufunc, False),
            _binary(name, ufunc, True),
        )
        members[f"__i{name}__"] = _in_place(name)
    members |= {f"__{name}__": _comparison(name, ufunc) for name, ufunc in _COMPARISONS.items()}
    members |= {f"__{name}__": _function(ufunc) for name, ufunc in _UNARY.items()}
    for name, member in {**members, **_OTHERS}.items():
        setattr(Proxy, name, member)


_attach()
