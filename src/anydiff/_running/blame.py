"""Reading an exception: whose fault it is, and what to tell the user about it."""

from __future__ import annotations

import contextlib
import dis
from types import TracebackType
from typing import Any, TypeVar

from anydiff._protocol.backend import Backend
from anydiff._protocol.framework import NUMPY, Framework
from anydiff._protocol.registry import loaded_frameworks
from anydiff._values import frames
from anydiff._values.describe import name_and_place
from anydiff._values.layout import Layout
from anydiff.errors import DifferentiationError, UntraceableError, advise_for_many

E = TypeVar("E", bound=BaseException)
_MANY_INPUTS = 200
"""With more, finite differences are no advice."""


def judged(error: E) -> E:
    """`error`, marked so that no enclosing call tries its own function again because of it."""
    with contextlib.suppress(AttributeError):
        error._anydiff_judged = True  # type: ignore[attr-defined]
    return error


def is_judged(error: BaseException) -> bool:
    return hasattr(error, "_anydiff_judged")


def is_final(error: BaseException) -> bool:
    """Whether `error` is judged already, is a structured error about something else, or is the user's `raise`."""
    if is_judged(error):
        return True
    if isinstance(error, DifferentiationError):
        return not isinstance(error, UntraceableError)
    last = frames.traceback_of(error)[-1]
    instruction = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]]
    return instruction == "RAISE_VARARGS" and frames.origin_of(last.tb_frame) == "user"


def is_about_tracing(error: Exception, framework: Framework) -> bool:
    return isinstance(error, UntraceableError) or framework.blames_trace(error)


def holds_for_all_backends(error: BaseException) -> bool:
    """Whether the front end has refused a call that no framework beneath it could have followed."""
    return hasattr(error, "_is_opaque")


def met_a_tracer(error: Exception) -> bool:
    """Whether any framework says that `error` came from one of its traced values."""
    return not is_final(error) and any(kind.blames_trace(error) for kind in loaded_frameworks())


def passed_through(error: BaseException, package: str | None) -> bool:
    """Whether `error` came out of `package`, which may have hidden its frames."""
    if package and any(package in text.lower() for text in (str(error), *getattr(error, "__notes__", ()))):
        return True
    modules = (frames.module_of(entry.tb_frame) for entry in frames.traceback_of(error))
    return any(module.partition(".")[0] == package for module in modules)


def are_alike(first: Exception, second: Exception) -> bool:
    return type(first) is type(second) and frames.failing_line(first) == frames.failing_line(second)


def for_user(error: Exception, f: Any, backend: Backend, x: object = None) -> BaseException:
    """What a public call raises: a wrapped function's exception as itself, any other with the call's facts."""
    failure: BaseException = error
    for framework in loaded_frameworks():
        if isinstance(failure, Exception):
            failure = framework.recover(failure)
        if isinstance(failure, Exception) and framework.lacks_mode(failure):
            failure = _missing_mode(failure, backend)
    annotate(failure, f, backend, x)
    _trim(failure)
    return failure


def annotate(error: BaseException, f: Any, backend: Backend | None, x: object = None) -> None:
    """Fill in the facts that a structured error lacks."""
    if not isinstance(error, DifferentiationError):
        return
    if error.function is None:
        error.function = name_and_place(f)
        error.input_type = error.input_type or (None if x is None else str(x))
    error.backend = error.backend or backend
    if isinstance(x, Layout) and (advice := vars(error).pop("_advice_for_many", None)):
        size = sum(spec.size for spec in x.specs[: x.active])
        if size > _MANY_INPUTS:
            error._advice = advice.replace("<n>", f"{size:,}")


def _trim(error: BaseException) -> None:
    """Drop anydiff's frames from the traceback, and the frameworks' frames that come before the user's."""
    entries = frames.traceback_of(error)
    origins = [frames.origin_of(entry.tb_frame) for entry in entries]
    if "user" not in origins and not isinstance(error, DifferentiationError):
        return
    first = origins.index("user") if "user" in origins else len(origins)
    chain = None
    for entry, origin in reversed([*zip(entries, origins, strict=True)][first:]):
        if origin != "anydiff":
            chain = TracebackType(chain, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = chain


def summary(error: BaseException) -> str:
    """The first line of `error`, for a warning."""
    return str(error).strip().partition("\n")[0].rstrip(".:")[:300] or type(error).__name__


def obstacle(error: Exception, framework: Framework) -> str:
    """Why a function that runs uncompiled raised `error` under compilation."""
    cause = error.__cause__ or error
    if not (isinstance(cause, Exception) and framework.blames_trace(cause)):
        return summary(error)
    line = frames.failing_line(cause)
    place = "" if line is frames.UNKNOWN else f" at {line.place}"
    return f"it needs a value that compiled code does not know{place}, as for an `if`, a `while` or a mask"


def _where(error: BaseException) -> str:
    line = frames.failing_line(error)
    if line is frames.UNKNOWN:
        return "."
    return f", at {line.place}" + (f":{line.quoted}" if line.quoted else ".")


def _caused_by(cause: BaseException, message: str, advice: str) -> UntraceableError:
    text = str(cause).strip().partition("\n")[0]
    reason = f"  cause:    {type(cause).__name__}: {text[:140]}{'...' if len(text) > 140 else ''}"
    error = UntraceableError(f"{message}{_where(cause)}\n{reason}", advice)
    error.__cause__ = cause
    return error


def untraceable(error: BaseException, tracer: Framework, works_on: Framework | None) -> UntraceableError:
    """The error for a function that failed under `tracer` but runs on plain arrays of `works_on`."""
    kind, inner = "code", "FiniteDiff()"
    if works_on is not None and works_on not in (NUMPY, tracer):
        kind, inner = f"{works_on.name} code", str(works_on.host())
    refusal = _caused_by(
        error,
        f"`<f>` handed a traced value to {kind} that {tracer.name} cannot see into",
        "Wrap the function that makes this call, or give it a rule with `custom_rule` or `implicit`:\n"
        f"    g = anydiff.DifferentiateWith(g, anydiff.{inner})",
    )
    if kind == "code":
        advise_for_many(refusal)
    return refusal


def closure(error: BaseException | None = None) -> UntraceableError:
    """The error for a function that is only ever given plain values, but found a traced one by itself."""
    message = (
        "`<f>` reaches a traced value through a closure, a global or an object, where its derivative is lost"
    )
    advice = "Pass the value as an argument, or apply `anydiff.stop_gradient` to it first if it is meant as a constant."
    return _caused_by(error, message, advice) if error else UntraceableError(f"{message}.", advice)


def _missing_mode(error: BaseException, backend: Backend) -> UntraceableError:
    return _caused_by(
        error,
        f"`<f>` uses an operation that {backend} has no derivative for",
        "Try the other `mode`, or wrap that operation in `DifferentiateWith` or give it a `custom_rule`.",
    )


def with_both(error: Exception, other: Exception, kind: Framework) -> Exception:
    """`error`, for a function of which it is unclear whether it was written for the arrays of `kind`."""
    error.add_note(
        f"On {kind.name} arrays, the function fails too{_where(other)}\n{type(other).__name__}: {summary(other)}"
    )
    error.__context__ = error.__context__ or other
    return error
