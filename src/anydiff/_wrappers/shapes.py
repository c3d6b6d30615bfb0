"""What wrapped functions return, learnt at a real point for a compiler that needs to know without running them."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Hashable, Iterator
from typing import Any, TypeAlias

from anydiff._protocol.framework import Framework
from anydiff.errors import UntraceableError

Shapes: TypeAlias = dict[Hashable, Any]
"""From a wrapped call's signature to what it returned, or to `None` if calls with that signature disagreed."""

LATE = "late"
"""A key that is recorded when a wrapped call has an object that could change before the compiled code runs it."""

_KNOWN: contextvars.ContextVar[Shapes | None] = contextvars.ContextVar("anydiff_known_shapes", default=None)
_FOUND: contextvars.ContextVar[Shapes | None] = contextvars.ContextVar("anydiff_found_shapes", default=None)


def unknown() -> UntraceableError:
    """The error for a wrapped function that is called on abstract values, when nothing tells its output."""
    error = UntraceableError(
        "`<f>` is called under compilation, where the shape of its output must be known without running it.",
        "Give the wrapper `output_like=`, an example of the output or a function from the arguments to one; "
        "or use `anydiff.prepare`, which learns it at the real point.",
    )
    vars(error)["_needs_shapes"] = True
    return error


def would_mend(error: Exception) -> bool:
    """Whether `error` came from `unknown`."""
    return hasattr(error, "_needs_shapes")


@contextlib.contextmanager
def _setting(variable: contextvars.ContextVar[Shapes | None], shapes: Shapes) -> Iterator[Shapes]:
    token = variable.set(shapes)
    try:
        yield shapes
    finally:
        variable.reset(token)


def recording(*, fresh: bool = False) -> contextlib.AbstractContextManager[Shapes]:
    """Collect the outputs of the wrapped calls that run within."""
    found = _FOUND.get()
    return _setting(_FOUND, {} if found is None or fresh else found)


@contextlib.contextmanager
def learning(framework: Framework) -> Iterator[None]:
    """Run loops and compiled functions step by step, so that the wrapped calls in them meet real values."""
    with recording(), framework.eagerly():
        yield


def known(shapes: Shapes) -> contextlib.AbstractContextManager[Shapes]:
    """Offer `shapes` to the wrapped calls that are traced within."""
    return _setting(_KNOWN, {**(_KNOWN.get() or {}), **shapes})


def current() -> tuple[Shapes | None, Shapes | None]:
    """`(known, being recorded)`."""
    return _KNOWN.get(), _FOUND.get()
