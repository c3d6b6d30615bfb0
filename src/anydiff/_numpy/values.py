"""Moving between proxies, NumPy values and a framework's arrays."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from anydiff._numpy import ties
from anydiff._numpy.memory import Shadow, owner_of
from anydiff._numpy.proxy import ARRAY, PYTHON, Proxy, numpy_dtype
from anydiff._numpy.steps import Step, around_constants, retake
from anydiff._numpy.trace import Trace, refuse, running
from anydiff._protocol.arrays import Array, dtype_name
from anydiff._protocol.framework import NUMPY
from anydiff._protocol.retries import outcome
from anydiff._values.arrays import PYTHON_NUMBERS, convert, framework_of, is_on_host, owner, to_numpy

INERT = {type(None), bool, int, float, complex, str, bytes, range, type, type(...), *np.sctypeDict.values()}
"""Types that neither are nor hold a traced value."""
_MAX_DEPTH = 32


def is_native(value: object) -> bool:
    """Whether `value` is an array of a framework other than NumPy."""
    return type(value) is not Proxy and owner(value) not in (None, NUMPY)


def is_sparse(value: object) -> bool:
    module = sys.modules.get("scipy.sparse")
    return module is not None and isinstance(value, (module.sparray, module.spmatrix))


class Labelled:
    """A proxy with a meaning beyond its numbers, which NumPy's functions take no notice of."""

    def __init__(self, array: Any) -> None:
        self.array = array


def load(value: Any) -> Any:
    """`value`, or the proxy that stands in for it if it is a NumPy array with traced entries."""
    if type(value) is not np.ndarray or (trace := running.trace) is None or not trace.shadows:
        return value
    shadow = trace.shadows.get(id(owner_of(value)))
    return value if shadow is None else stand_in(value, shadow)


def entries(value: Any) -> Any:
    """What to iterate over in place of `value`. The loop may write traced values into a NumPy array."""
    if (
        type(value) is not np.ndarray
        or value.dtype.kind not in "fc"
        or not value.ndim
        or not value.flags.writeable
    ):
        return value
    return (load(value)[i] for i in range(len(value)))


def stand_in(real: Any, shadow: Shadow) -> Proxy:
    proxy: Proxy | None = shadow.proxies.get(id(real))
    if proxy is None:
        ids = shadow.ids_of(real)
        proxy = shadow.proxies[id(real)] = Proxy(shadow.tracing, real, real.dtype, ARRAY)
        proxy.memory, proxy.seen, proxy.locate, proxy.real_array = shadow, -1, lambda: ids, real
    return proxy


def wrap(value: Array, trace: Trace | None = None) -> Proxy:
    trace = trace or running.trace
    if trace is None:
        return Proxy(Trace(value), value)
    if framework_of(value) not in (trace.framework, NUMPY):
        if framework_of(value).is_traced(value):
            refuse(
                f"code that runs on {trace.framework.name}",
                f"cannot follow {framework_of(value).name}'s trace",
            )
        _note_labels()  # Its framework's methods may mean something else.
        value = convert(value, trace.framework, trace.device)
    return Proxy(
        trace, value, kind=PYTHON if getattr(value, "weak_type", False) and not value.shape else None
    )


def as_numpy(value: Array, trace: Trace) -> Any:
    """A framework's array as NumPy code sees it: a proxy if it is traced or on a device, else a real array."""
    proxy = wrap(value, trace)
    return proxy if proxy.is_traced or not is_on_host(proxy.native) else proxy.concrete()


def find(value: Any, depth: int = 0) -> Proxy | None:
    """A proxy for something in `value`, or in its plain containers, that real NumPy cannot be given."""
    cls = type(value)
    if cls is Proxy:
        return value  # type: ignore[no-any-return]
    if cls in INERT:
        return None
    if cls is np.ndarray:
        if not value.dtype.hasobject:
            return found if (found := load(value)) is not value else None
        value = value.ravel().tolist()
    elif cls is dict:
        value = value.values()
    elif cls is slice:
        value = (value.start, value.stop, value.step)
    elif isinstance(value, Labelled):
        _note_labels()
        return find(value.array)
    elif not isinstance(value, (list, tuple)):
        return wrap(value) if running.trace and is_native(value) else None
    if depth < _MAX_DEPTH and not (len(value) > 8 and INERT.issuperset(map(type, value))):
        for item in value:
            if type(item) not in INERT and (found := find(item, depth + 1)) is not None:
                return found
    return None


def substitute(value: Any, replace: Callable[[Proxy], Any]) -> Any:
    """`value` with `replace(proxy)` for all that `find` would find."""
    if (found := find(value)) is None:
        return value
    cls = type(value)
    if cls is dict:
        return {key: substitute(item, replace) for key, item in value.items()}
    if cls is slice:
        return slice(*substitute((value.start, value.stop, value.step), replace))
    if cls is np.ndarray and value.dtype.hasobject:
        return substitute(value.tolist(), replace)
    if issubclass(cls, (list, tuple)):
        items = [substitute(item, replace) for item in value]
        return cls(*items) if hasattr(cls, "_fields") else cls(items)
    return replace(found)


def concrete(value: Any) -> Any:
    """`value` without its derivatives, for results that are piecewise constant in it."""
    return substitute(value, Proxy.concrete)


def samples(value: Any) -> Any:
    """`concrete`, which a recording does not guard. It is for finding out what a real function raises."""
    return substitute(value, lambda a: a.sample() if a.is_abstract else a.concrete())


def raise_if_failed(value: Proxy, function: Callable[..., Any], *operands: Any) -> None:
    """If `value` is not finite, raise whatever the real `function` does for its `operands`."""
    trace = value.tracing
    if trace.has_failed(value.native) and isinstance(
        error := outcome(function, *samples(operands)), Exception
    ):
        trace.guarded_error = error if trace.may_catch else None
        raise error


def on_concrete(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, given its arguments without their derivatives."""
    return lambda *args, **kwargs: function(*substitute(args, Proxy.as_step), **concrete(kwargs))


def fixed(value: Any, what: str) -> Any:
    """`concrete`, for an argument that `what` has no derivative in."""
    return substitute(value, lambda proxy: proxy.leave(what))


def operand(value: Any) -> Any:
    """A proxy, a NumPy array or scalar, or a Python number."""
    if type(value) is Proxy:
        return value.concrete() if value.tracing.closed else value
    if type(value) in PYTHON_NUMBERS or isinstance(value, np.generic):
        return value
    if type(value) is list and (stacked := _stacked_scalars(value)) is not None:
        return stacked
    if (found := find(value)) is None:
        if isinstance(value, (np.ma.MaskedArray, np.matrix)) or hasattr(value, "units"):
            refuse(f"an operation with a {type(value).__name__}")
        if not isinstance(value, (list, tuple, range)) and type(value) not in (np.ndarray, np.memmap):
            _note_labels()
        return np.asarray(value)
    if isinstance(value, (list, tuple)):
        items = [array(item) for item in value]
        if any(item.shape != items[0].shape for item in items):
            raise ValueError(
                "setting an array element with a sequence. The requested array is inhomogeneous."
            )
        dtype = np.result_type(*{item.dtype for item in items})
        return result(
            found.tracing, found.tracing.xp.stack([lift(found.tracing, item, dtype) for item in items])
        )
    return operand(value.tolist()) if type(value) is np.ndarray and value.dtype.hasobject else found


def _stacked_scalars(items: list[Any]) -> Proxy | None:
    """The commonest list, as in `np.array([dx, dy])`: traced scalars of one dtype."""
    if not (items and is_real(first := items[0])):
        return None
    trace, dtype, natives = first.tracing, first.dtype, []
    for item in items:
        if (
            type(item) is not Proxy
            or item.kind == ARRAY
            or item.dtype is not dtype
            or item.tracing is not trace
        ):
            return None
        natives.append(item.native)
    return Proxy(trace, trace.xp.stack(natives), dtype, ARRAY)


def _note_labels() -> None:
    """An object that is taken as bare numbers may have had labels or units."""
    if running.trace and running.trace.observed:
        running.trace.observed.doubt("labels")


def array(value: Any) -> Any:
    """A proxy or a NumPy array."""
    value = operand(value)
    return value if type(value) is Proxy else np.asarray(value)


def inexact(value: Any) -> Any:
    a = array(value)
    return a if a.dtype.kind in "fc" else a.astype(float)


def trace_of(operands: Iterable[Any]) -> Trace | None:
    for a in operands:
        if type(a) is Proxy:
            return a.tracing
    return None


def lift(trace: Trace, a: Any, dtype: np.dtype[Any] | None = None) -> Array:
    """The framework's array for an operand, as `dtype`."""
    if type(a) is not Proxy:
        return trace.constant(a, np.asarray(a).dtype if dtype is None else dtype)
    value = a.native
    if dtype is None or dtype == a.dtype:
        return value
    if dtype.kind not in "biufc" or dtype.char in "gG":
        refuse(f"the dtype {dtype}")
    if dtype.kind == "b":
        return value != 0
    if a.dtype.kind == "c" and dtype.kind != "c":
        value = trace.xp.real(value)
    if dtype.kind in "iu":
        ties.watch(trace, "trunc", [a])
        value = trace.framework.stop_gradient(value)
    name = trace.available(dtype)
    return value if dtype_name(value.dtype) == name else trace.framework.astype(value, name)


def result(trace: Trace, value: Array, kind: int | None = None) -> Any:
    """A proxy for `value`. Integers and booleans have no derivative, so they go back to NumPy when known."""
    dtype = numpy_dtype(value.dtype)
    if dtype.kind in "fc" or (plain := to_numpy(value)) is None:
        return Proxy(trace, value, dtype, kind)
    return plain.copy() if kind == ARRAY or (kind is None and plain.ndim) else plain[()]


def elementwise(
    trace: Trace,
    function: Callable[..., Array],
    operands: Sequence[Any],
    dtypes: Sequence[Any],
    is_singular: bool,
    name: str = "",
) -> Any:
    """`function` of the framework's arrays for `operands`. It `is_singular` if its slope can be infinite."""
    arguments = [lift(trace, a, dtype) for a, dtype in zip(operands, dtypes, strict=False)]
    proxies = [a for a in operands if type(a) is Proxy] if is_singular else []
    if len(proxies) == 1 and proxies[0].memory is None and proxies[0].is_constant is not None:
        function = around_constants(trace, function, proxies[0].is_constant)
    value = result(trace, function(*arguments))
    if type(value) is Proxy and value.dtype.kind in "fc":
        earlier = [a.step if type(a) is Proxy and a.dtype == value.dtype else None for a in operands]
        if is_singular or trace.has_gaps or any(earlier):
            value.step = Step(function, arguments, earlier)
        if is_singular and trace.observed is not None:
            ties.watch_slope(trace, name, operands, value)
    return value


def is_real(a: Any) -> bool:
    """Whether `a` is a proxy of real floats, in a run that is still going."""
    return type(a) is Proxy and a.dtype.kind == "f" and not a.tracing.closed


def unary(a: Proxy, function: Callable[..., Array], is_singular: bool, name: str = "") -> Proxy:
    """`elementwise` for one operand that `is_real`, whose dtype the result keeps. It takes a third of the time."""
    trace, argument, earlier = a.tracing, a.native, a.step
    if is_singular and a.is_constant is not None and a.memory is None:
        function = around_constants(trace, function, a.is_constant)
    value = Proxy(trace, function(argument), a.dtype, None, a._shape)
    if is_singular or earlier is not None or trace.has_gaps:
        value.step = Step(function, (argument,), (earlier,))
    if is_singular and trace.observed is not None:
        ties.watch_slope(trace, name, (a,), value)
    return value


def where_kept(a: Any, is_kept: Any) -> Any:
    """`a`, of which only the entries where `is_kept` will be used. It may come back broadcast."""
    if type(a) is not Proxy or a.is_stale or a.step is None or not a.step.is_current:
        return a
    if type(is_kept) is not Proxy and is_kept.all():
        return a
    value, last = retake(a.tracing, a.step, lift(a.tracing, is_kept))
    kept = Proxy(a.tracing, value, a.dtype, a.kind if tuple(value.shape) == a.shape else None)
    kept.step = last
    return kept


def call(name: str, *operands: Any, dtype: Any = None, **options: Any) -> Any:
    """The Array API function `name`, such as `"linalg.solve"`, on operands promoted to one dtype."""
    arrays = [operand(a) for a in operands]
    trace = trace_of(arrays)
    function = operator.attrgetter(name)(trace.xp if trace else np)
    dtype = result_type(*arrays) if dtype is None else np.dtype(dtype)
    if trace is None:
        return function(*[np.asarray(a, dtype) for a in arrays], **options)
    ties.watch(trace, name, arrays, **options)
    values = function(*[lift(trace, a, dtype) for a in arrays], **options)
    if isinstance(values, (tuple, list)):
        return tuple(result(trace, value) for value in values)
    return result(trace, values)


def blank(a: Any) -> Any:
    """Zeros in the shape of `a` that take no memory, for NumPy to work out a shape or check an index on."""
    return np.broadcast_to(0, a.shape)


def dummy(proxy: Proxy) -> Any:
    """A NumPy value of the same type and shape that takes no memory."""
    one = np.broadcast_to(np.ones((), proxy.dtype), proxy.shape)
    return one if proxy.kind == ARRAY else one.item() if proxy.kind == PYTHON else one[()]


def known(value: Any) -> Any:
    """`concrete`, for a check that is skipped while compiling: there it gives ones."""
    return substitute(value, lambda p: dummy(p) * 1 if p.is_abstract else p.concrete())


def result_type(*operands: Any) -> np.dtype[Any]:
    return np.result_type(
        *[a if type(a) is not Proxy else a.python_type(1) if a.kind == PYTHON else a.dtype for a in operands]
    )
