"""Noting, in a watched run, the steps at which a dependence can hide or a slope can be infinite.

A value that is not known, as while compiling, may be anything.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anydiff._numpy.proxy import Proxy
from anydiff._numpy.trace import Trace
from anydiff._protocol.arrays import Array
from anydiff._values.frames import running_line
from anydiff._values.observations import Doubt

_NEAR = 1e-6
"""Two sides of a comparison that are this close are taken for the end of an iteration, or for a hit in a cache."""


def _near(a: Array, b: Array) -> Array:
    return abs(a - b) <= _NEAR * np.maximum(abs(a), 1)


def _repeats(values: Array, axis: Any = -1) -> Array:
    ordered = np.sort(values, axis)
    return abs(np.diff(ordered, axis=axis or 0)) <= _NEAR * abs(ordered).max(initial=0)


def _shared(extreme: Callable[..., Array]) -> Callable[..., Array]:
    return lambda a, axis=None, **_: np.sum(a == extreme(a, axis, keepdims=True), axis) > 1


_TIES: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(("less", "less_equal", "greater", "greater_equal", "equal", "not_equal"), _near),
    **dict.fromkeys(("maximum", "minimum"), np.equal),
    **dict.fromkeys(("abs", "bool", "logical_not"), lambda a: a == 0),
    **dict.fromkeys(("logical_and", "logical_or", "logical_xor"), lambda a, b: (a == 0) | (b == 0)),
    **dict.fromkeys(("sign", "signbit"), lambda a: _near(a, 0)),
    # These find a 0 / 0 that is about to be replaced by its limit.
    **dict.fromkeys(("isnan", "isinf", "isfinite"), lambda a: ~np.isfinite(a)),
    **dict.fromkeys(("floor", "ceil", "trunc"), lambda a: _near(a, np.round(a))),
    **dict.fromkeys(("floor_divide", "remainder"), lambda a, b: _near(a / b, np.round(a / b))),
    "round": lambda a: _near(a, np.floor(a) + 0.5),
    "max": _shared(np.max),
    "min": _shared(np.min),
    "argsort": lambda a, axis=-1, **_: np.diff(np.sort(a, axis), axis=axis) == 0,
    "searchsorted": lambda a, v, **_: np.isin(v, a),
}
_STEPS = {"less", "less_equal", "greater", "greater_equal", "sign", "signbit", "searchsorted"}
_STEPS |= {"floor", "ceil", "trunc", "round", "floor_divide", "remainder"}
_SPECTRA: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(("linalg.eigh", "linalg.eigvalsh"), np.linalg.eigvalsh),
    **dict.fromkeys(("linalg.svd", "linalg.svdvals"), np.linalg.svdvals),
}
_POLES: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(("sqrt", "pow"), lambda a, *_: a == 0),
    **dict.fromkeys(("hypot", "atan2"), lambda a, b: (a == 0) & (b == 0)),
    **dict.fromkeys(("asin", "acos", "acosh"), lambda a: abs(a) == 1),
}
"""Where the value is finite and the slope is not."""


def _values(trace: Trace, operands: Sequence[Any]) -> list[Array] | None:
    values = [trace.peek(a.native) if type(a) is Proxy else a for a in operands]
    return None if any(value is None for value in values) else values


def _is_moving(operands: Sequence[Any]) -> bool:
    return any(type(a) is Proxy and a.dtype.kind in "fc" and a.is_traced for a in operands)


def watch(trace: Trace, name: str, operands: Sequence[Any], **options: Any) -> None:
    """Note a tie or a repeated eigenvalue in the Array API function `name`."""
    if trace.observed is None or not (name in _TIES or name in _SPECTRA) or not _is_moving(operands):
        return
    values = _values(trace, operands)
    if name in _STEPS:
        trace.observed.steps.add(running_line())
    with np.errstate(all="ignore"):
        if name in _TIES:
            if values is None or np.any(_TIES[name](*values, **options)):
                trace.observed.doubt("tie")
        elif values is None or (np.isfinite(values[0]).all() and _repeats(_SPECTRA[name](values[0])).any()):
            trace.observed.doubt("repeated eigenvalue")


def watch_comparison(a: Proxy) -> None:
    """Note a comparison in the user's code that is likely to steer it: one of scalars, or one in a loop."""
    if (observed := a.tracing.observed) is not None and _is_moving([a]):
        line = running_line()
        if not a.ndim or line in observed.compared:
            observed.doubts["branch", line] += 1
        observed.compared.add(line)


def watch_slope(trace: Trace, name: str, operands: Sequence[Any], result: Proxy) -> None:
    """Note a step whose slope can be infinite or undefined, and whether it is."""
    assert trace.observed is not None
    line = running_line()
    if trace.observed.singular.get(line):
        return
    values = _values(trace, [*operands, result]) or []
    at_pole = bool(values) and name in _POLES and bool(np.any(_POLES[name](*values[:-1])))
    trace.observed.singular[line] = at_pole or (bool(values) and not np.isfinite(values[-1]).all())
    if at_pole and name != "pow":
        trace.observed.doubt("tie")


def doubt(a: Any, kind: Doubt) -> None:
    """Note that `a`, if it is traced, is used in a way that its derivative does not follow."""
    if type(a) is Proxy and a.tracing.observed is not None and _is_moving([a]):
        a.tracing.observed.doubt(kind)
