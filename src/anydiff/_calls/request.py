"""What a call of an operator asks for, apart from its arguments."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from anydiff._kernels.first_order import Kernel
from anydiff._protocol.backend import Backend
from anydiff._protocol.framework import Array
from anydiff._protocol.registry import loaded_frameworks
from anydiff._running import blame
from anydiff._values.arguments import Arguments, read_arguments


class Operator(NamedTuple):
    name: str
    kernel: Kernel
    keep: tuple[int, ...]
    """Which of the kernel's results it returns."""
    seeded: bool = False
    order: int = 1
    scalar: bool = False
    """Whether `f` must return one real number."""


@dataclasses.dataclass(frozen=True)
class Request:
    operator: Operator
    f: Callable[..., Any]
    backend: Backend
    has_aux: bool = False
    prepared: bool = False
    quiet: bool = False
    """Whether to keep from warning that it cannot be compiled."""

    def read(
        self, x: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None, floats: bool = False
    ) -> tuple[Arguments, list[Array]]:
        return read_arguments(
            x,
            args,
            kwargs,
            seeded=self.operator.seeded,
            floats=floats,
            lone_floats=self.prepared,
            detach_models=True,
        )

    def explain_failure(self, error: Exception, x: object = None) -> BaseException:
        """What to raise for `error`: a wrapped function's exception as itself, any other with the call's facts."""
        failure: BaseException = error
        for framework in loaded_frameworks():
            if isinstance(failure, Exception):
                failure = framework.recover(failure)
            if isinstance(failure, Exception) and framework.lacks_mode(failure):
                failure, cause = blame.missing_mode(failure, self.backend), failure
                failure.__cause__ = cause
        blame.annotate(failure, self.f, self.backend, x)
        blame.trim(failure)
        return failure


class Executor(Protocol):
    """Serves one `Request`, once or time after time."""

    def __call__(self, x: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> Any: ...
