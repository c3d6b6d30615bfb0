"""Gives autograd's `ArrayBox` the attributes that it lacks, for anydiff's sake only. Nothing that exists is replaced.

A box has them in anydiff's own traces, in a trace of autograd's that has used `anydiff.namespace` or a wrapper, and
while a call into anydiff is running. To all other code they do not exist.
"""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

import autograd.numpy as anp
import numpy as np

from anydiff.extend import Array, Escapes, errors
from anydiff_autograd._complete import xp
from anydiff_autograd._internals import ArrayBox, getval, isbox, on_new_trace

_joined: set[int] = set()
"""The levels of those traces of autograd's own that have used the namespace or a wrapper."""
on_new_trace(_joined.discard)  # Levels are used again.


def join(box: Array) -> None:
    """Give the attributes to all boxes in the traces that hold `box`."""
    while isbox(box):
        if type(box._trace) is int:
            _joined.add(box._trace)
        box = box._value


def _is_ours(box: Array) -> bool:
    """Whether one of anydiff's traces, whose ids are floats, holds `box`."""
    return bool(isbox(box)) and (type(box._trace) is float or _is_ours(box._value))


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _has_attributes(box: Array) -> bool:
    if type(box._trace) is float or box._trace in _joined:
        return True
    # The first frames are this module's.
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_globals is not globals())
    return any(_package(frame).partition("_")[0] == "anydiff" for frame in frames)


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise errors.UntraceableError(
        f"`<f>` gave a traced value to plain NumPy, out of autograd's sight: {Escapes.locate('the call')}",
        "Compute with `xp = ad.namespace(x)`, or wrap the code: `ad.DifferentiateWith(g, ad.FiniteDiff())`.",
    )


def _array(box: Array) -> Callable[..., NoReturn]:
    """Without `__array__`, NumPy makes an array of objects, and the trace is often lost with no error."""
    if not _is_ours(box):
        raise _absent("__array__")
    caller = sys._getframe(1)
    while _package(caller) == "numpy" and caller.f_back is not None:
        caller = caller.f_back
    if _package(caller) == "autograd":  # Its `r_` and `select` rely on such arrays.
        raise _absent("__array__")
    return _refuse


def _item(box: Array, *index: Any) -> Array:
    """The element, still traced."""
    np.asarray(getval(box)).item(*index)  # NumPy's own error for a bad index.
    index = index[0] if len(index) == 1 and isinstance(index[0], tuple) else index
    return box[index] if len(index) > 1 else xp.ravel(box)[index[0] if index else 0]


def _format(box: Array, spec: str) -> str:
    return format(getval(box), spec) if spec and _has_attributes(box) else object.__format__(box, spec)


def _floor_divide(box: Array, a: Array, b: Array) -> Any:
    return np.floor_divide(getval(a), getval(b)) if _has_attributes(box) else NotImplemented


class _Absent(AttributeError, TypeError):
    """`hasattr` expects the first kind of error, and a caller of `int` or `round` the second."""


def _absent(name: str) -> Exception:
    kind = _Absent if name.startswith("__") else AttributeError
    return kind(f"'ArrayBox' object has no attribute '{name}'")


class _Added:
    """A method or a property that only the boxes above have."""

    def __init__(self, name: str, attribute: Any) -> None:
        self._name, self._attribute = name, attribute

    def __get__(self, box: Array, cls: type | None = None) -> Any:
        if box is None or not _has_attributes(box):
            raise _absent(self._name)
        return self._attribute.__get__(box, cls)


_ADDED: dict[str, Any] = {
    "__int__": lambda a: int(getval(a)),
    "__pos__": lambda a: a,
    "__round__": lambda a, digits=None: round(np.asarray(getval(a)).item(), digits),
    "conj": anp.conj,
    "conjugate": anp.conj,
    "copy": lambda a, order=None: a,
    "device": property(lambda a: "cpu"),
    "dot": xp.dot,
    "imag": property(anp.imag),
    "item": _item,
    "mT": property(xp.matrix_transpose),
    "real": property(anp.real),
    "to_device": lambda a, device, /, *, stream=None: a,
    "tolist": lambda a: [row.tolist() for row in a] if a.ndim else a,
}
_ATTRIBUTES = {
    **{name: _Added(name, attribute) for name, attribute in _ADDED.items()},
    # Python has a default for each of these, which they give for other boxes.
    "__array__": property(_array),
    "__floordiv__": lambda a, b: _floor_divide(a, a, b),
    "__format__": _format,
    "__rfloordiv__": lambda a, b: _floor_divide(a, b, a),
}
for _name, _attribute in _ATTRIBUTES.items():
    if not any(_name in vars(base) for base in ArrayBox.__mro__[:-1]):
        setattr(ArrayBox, _name, _attribute)
