"""Keeps NumPy from warning about a run that is about to be given up.

`Tensor.__array__` takes no `copy`, which `numpy.dot` and others warn about before torch refuses the traced tensor.
A filter would silence other threads too, so while a first run is watched, the method takes the keyword.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

from torch import Tensor

_original: Any = Tensor.__array__
_lock = threading.Lock()
_users = 0


@functools.wraps(_original)
def _with_copy(self: Tensor, dtype: Any = None, copy: bool | None = None) -> Any:
    array = _original(self, dtype)
    return array.copy() if copy else array


def _count(change: int) -> None:
    global _users
    with _lock:
        _users += change
        Tensor.__array__ = _with_copy if _users else _original  # type: ignore[method-assign]


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    _count(1)
    try:
        yield
    finally:
        _count(-1)
