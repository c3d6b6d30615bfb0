"""Calling Python from compiled code, with its precision, its exceptions and its own use of JAX intact."""

from __future__ import annotations

import collections
import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir

from anydiff.extend import Arrays, Rule, received
from anydiff_jax._host import Wide, own_device
from anydiff_jax._internals import buffer_callback, emit_python_callback, only_platform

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


def emit(ctx: Any, operands: Sequence[Any], rule: Rule) -> Any:
    """Lower a call of `rule`: on the device's own memory if its framework can use that, else through the host."""
    global in_use
    in_use = True
    device, avals, inner = own_device(), ctx.avals_out, rule.inline
    platform = only_platform(ctx)

    def evaluate(xs: Arrays) -> Arrays:
        try:
            with jax.default_device(device):
                return received(rule.evaluate(xs), inner if run else None)
        except BaseException as error:
            _failures[ticket := next(_tickets)] = error
            while len(_failures) > _MOST_KEPT:
                _failures.popitem(last=False)
            raise RuntimeError(f"{type(error).__name__}: {error} [anydiff callback {ticket}]") from error

    def on_device(context: Any, outputs: Arrays, *inputs: Any) -> None:
        assert run is not None
        run(evaluate, inputs, outputs, None if platform == "cpu" else context.stream)

    def on_host(*views: Any) -> _Results:
        results = evaluate([np.array(view) for view in views])  # The views die with this call.
        return _Results([np.asarray(a, aval.dtype) for a, aval in zip(results, avals, strict=True)])

    run = inner.on_buffers(platform) if inner and platform and _has_buffers(ctx) else None
    if run:
        return mlir.lower_fun(buffer_callback(on_device, list(avals)), multiple_results=True)(ctx, *operands)
    return emit_python_callback(
        ctx, on_host, None, list(operands), ctx.avals_in, avals, has_side_effect=False, returns_token=False
    )[0]


def _has_buffers(ctx: Any) -> bool:
    """Whether JAX can lend its memory, and each array has some to point to."""
    return buffer_callback is not None and all(aval.size for aval in (*ctx.avals_in, *ctx.avals_out))


def recover(error: Exception) -> BaseException:
    """The exception of a callback, which XLA reports as text only."""
    if isinstance(error, (jax.errors.JaxRuntimeError, ValueError)):
        for ticket in reversed(re.findall(r"\[anydiff callback (\d+)\]", str(error))):
            with contextlib.suppress(KeyError):
                return _failures[int(ticket)]
    return error
