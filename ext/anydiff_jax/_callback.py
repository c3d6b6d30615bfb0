"""Calling Python from compiled code, with its precision, its exceptions and its own use of JAX intact."""

from __future__ import annotations

import collections
import contextlib
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir

from anydiff_jax._host import Wide, own_device

in_use = False
"""Whether any compiled code calls back, so that a result may yet turn out to be an exception."""

_MOST_KEPT = 16
_tickets = itertools.count()
_failures: collections.OrderedDict[int, BaseException] = collections.OrderedDict()


class _Results(list[Any]):
    """JAX narrows each result as it iterates, on a thread that may not have the caller's `enable_x64`."""

    def __iter__(self) -> Iterator[Any]:
        with Wide():
            yield from super().__iter__()


def emit(ctx: Any, operands: Sequence[Any], f: Callable[[list[Any]], Sequence[Any]]) -> Any:
    """Lower a call of `f`, between lists of NumPy arrays."""
    global in_use
    in_use = True
    device, avals = own_device(), ctx.avals_out

    def callback(*views: Any) -> _Results:
        try:
            with jax.default_device(device):
                # The views die with this call, and the function may keep what it is given.
                results = f([np.array(view) for view in views])
            return _Results([np.asarray(a, aval.dtype) for a, aval in zip(results, avals, strict=True)])
        except BaseException as error:
            _failures[ticket := next(_tickets)] = error
            while len(_failures) > _MOST_KEPT:
                _failures.popitem(last=False)
            raise RuntimeError(f"{type(error).__name__}: {error} [anydiff callback {ticket}]") from error

    return mlir.emit_python_callback(
        ctx, callback, None, list(operands), ctx.avals_in, avals, has_side_effect=False, returns_token=False
    )[0]


def recover(error: Exception) -> BaseException:
    """The exception of a callback, which XLA reports as text only."""
    if isinstance(error, (jax.errors.JaxRuntimeError, ValueError)):
        for ticket in reversed(re.findall(r"\[anydiff callback (\d+)\]", str(error))):
            with contextlib.suppress(KeyError):
                return _failures[int(ticket)]
    return error
