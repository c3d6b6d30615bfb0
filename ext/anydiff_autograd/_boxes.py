"""Gives autograd's `ArrayBox` the attributes that it lacks. Nothing that exists is replaced."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

import autograd.numpy as anp
import numpy as np
from autograd.numpy.numpy_boxes import ArrayBox
from autograd.tracer import getval, isbox

from anydiff.extend import Array, Escapes, errors
from anydiff_autograd import _functions as xp


def _is_ours(box: Array) -> bool:
    """Whether one of anydiff's traces, whose ids are floats, holds `box`."""
    return bool(isbox(box)) and (type(box._trace) is float or _is_ours(box._value))


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise errors.UntraceableError(
        f"`<f>` gave a traced value to plain NumPy, out of autograd's sight: {Escapes.locate('the call')}",
        "Compute with `xp = ad.namespace(x)`, or wrap the code: `ad.DifferentiateWith(g, ad.FiniteDiff())`.",
    )


def _array(box: Array) -> Callable[..., NoReturn]:
    """Without `__array__`, NumPy makes an array of objects, and the trace is often lost with no error."""
    caller = sys._getframe(1)
    while _package(caller) == "numpy" and caller.f_back is not None:
        caller = caller.f_back
    if not _is_ours(box) or _package(caller) == "autograd":  # Its `r_` and `select` rely on such arrays.
        raise AttributeError("__array__")
    return _refuse


def _item(box: Array, *index: Any) -> Array:
    """The element, still traced."""
    np.asarray(getval(box)).item(*index)  # NumPy's own error for a bad index.
    index = index[0] if len(index) == 1 and isinstance(index[0], tuple) else index
    return box[index] if len(index) > 1 else xp.ravel(box)[index[0] if index else 0]


def _format(box: Array, spec: str) -> str:
    return format(getval(box), spec) if spec else str(box)


_MISSING = {
    "__array__": property(_array),
    "__floordiv__": lambda a, b: np.floor_divide(getval(a), getval(b)),
    "__format__": _format,
    "__int__": lambda a: int(getval(a)),
    "__pos__": lambda a: a,
    "__rfloordiv__": lambda a, b: np.floor_divide(getval(b), getval(a)),
    "__round__": lambda a, digits=None: round(np.asarray(getval(a)).item(), digits),
    "conj": anp.conj,
    "conjugate": anp.conj,
    "copy": lambda a, order=None: a,
    "device": "cpu",
    "dot": xp.dot,
    "imag": property(anp.imag),
    "item": _item,
    "mT": property(xp.matrix_transpose),
    "real": property(anp.real),
    "to_device": lambda a, device, /, *, stream=None: a,
    "tolist": lambda a: [row.tolist() for row in a] if a.ndim else a,
}
for _name, _attribute in _MISSING.items():
    if not any(_name in vars(base) for base in ArrayBox.__mro__[:-1]):
        setattr(ArrayBox, _name, _attribute)
