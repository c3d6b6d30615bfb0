"""Error estimates, and where they go: to a warning, to a recorder, or to the differences that enclose these.

`anydiff.testing` sets its tolerances from what `recording` and `listening` yield.
"""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from anydiff import AccuracyWarning as AccuracyWarning
from anydiff import extend
from anydiff.extend import Array

T = TypeVar("T")


class Estimates(NamedTuple):
    """Derivatives with their errors, usually with a row for each line and a column for each output."""

    value: Array
    error: Array
    reach: Array
    """The longest step over which `f` was seen to be smooth; infinite if it is constant."""
    poor: Array


class Record(list[list[Array]]):
    """For each adaptive batch, absolute error estimates shaped like its result; and the warnings."""

    def __init__(self) -> None:
        self.warnings: list[AccuracyWarning] = []


@dataclasses.dataclass
class Inner:
    """The worst accuracy among the differences that a function takes itself."""

    relative: float = 0.0
    absolute: float = 0.0


_record: contextvars.ContextVar[Record | None] = contextvars.ContextVar("record", default=None)
_inner: contextvars.ContextVar[Inner | None] = contextvars.ContextVar("inner", default=None)
_probing = contextvars.ContextVar("probing", default=False)


@contextlib.contextmanager
def _setting(variable: contextvars.ContextVar[Any], value: T) -> Iterator[T]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


def recording() -> contextlib.AbstractContextManager[Record]:
    """Collect the estimates of the outermost differences, and hold back their warnings."""
    return _setting(_record, Record())


def listening() -> contextlib.AbstractContextManager[Inner]:
    """For the evaluation at `x`: learn whether `f` takes differences itself."""
    return _setting(_inner, Inner())


@contextlib.contextmanager
def probing() -> Iterator[None]:
    """For evaluations away from `x`, at points that the user never asked about."""
    with _setting(_probing, True), _setting(_inner, None), np.errstate(all="ignore"):
        yield


def is_probing() -> bool:
    return _probing.get()


def report(relative: float, estimates: list[Array] | None = None) -> None:
    """Give the accuracy of a result: what its method typically reaches, and its estimates if it has any."""
    if (inner := _inner.get()) is not None:
        worst = [float(np.max(e, initial=0, where=np.isfinite(e))) for e in estimates or ()]
        inner.relative, inner.absolute = max(inner.relative, relative), max([inner.absolute, *worst])
    elif (record := _record.get()) is not None and estimates is not None and not is_probing():
        record.append(estimates)


def warn(message: str) -> None:
    if is_probing():
        return
    if (record := _record.get()) is not None:
        record.warnings.append(AccuracyWarning(message))
        return
    extend.warn(AccuracyWarning(message))
