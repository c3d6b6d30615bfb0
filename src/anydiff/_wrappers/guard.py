"""The errors that leave a wrapped function."""

from __future__ import annotations

from collections.abc import Callable
from types import TracebackType
from typing import Any

from anydiff._protocol.backend import Backend
from anydiff._protocol.framework import Framework
from anydiff._running import blame
from anydiff._values.arguments import standing_in
from anydiff._values.layout import Layout
from anydiff._wrappers import shapes
from anydiff.errors import DifferentiationError


class Guard:
    """Puts a wrapper's facts on an error that leaves it, and marks any exception as judged."""

    x: Layout | None = None
    host: Framework | None = None

    def __init__(self, f: Callable[..., Any], title: Callable[[], str], backend: Backend | None) -> None:
        self._f, self._title, self._backend = f, title, backend
        self.known = shapes.current()[0] or {}
        """The shapes on offer at the call, for the wrapped calls that its rules make later."""

    def __enter__(self) -> None:
        standing_in.wrappers += 1

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        standing_in.wrappers -= 1
        if error is None:
            return
        if (
            isinstance(error, Exception)
            and not isinstance(error, DifferentiationError)
            and blame.met_a_tracer(error)
        ):
            self.mark(closure := blame.closure(error))
            raise closure from error
        self.mark(error)

    def _caller(self) -> str | None:
        if self.host is None:
            return None
        try:
            return str(self.host.host())
        except NotImplementedError:
            return self.host.name

    def mark(self, error: BaseException) -> None:
        if isinstance(error, DifferentiationError) and error._wrapper is None:
            blame.annotate(error, self._f, self._backend, self.x)
            error._wrapper, error._caller = self._title(), self._caller()
        blame.judged(error)
