"""Reading an exception: whose fault it is, at which of the user's lines, and what to do about it."""

from __future__ import annotations

import contextlib
import dis
import inspect
import linecache
import os
import warnings
from types import FrameType, FunctionType, TracebackType
from typing import Any

from anydiff._protocol.backend import Backend
from anydiff._protocol.framework import NUMPY, Framework
from anydiff._values.describe import name_and_place
from anydiff.errors import DifferentiationError, UntraceableError

_STANDARD = (os.path.dirname(os.__file__), "<frozen")


def is_our_module(name: object) -> bool:
    return str(name).partition(".")[0].partition("_")[0] == "anydiff"


def _is_ours(frame: FrameType) -> bool:
    return is_our_module(frame.f_globals.get("__name__"))


def _is_users(frame: FrameType) -> bool:
    return _is_users_file(frame.f_code.co_filename, frame.f_globals)


def is_users_code(f: FunctionType) -> bool:
    return _is_users_file(f.__code__.co_filename, f.__globals__)


def _is_users_file(path: str, scope: dict[str, Any]) -> bool:
    installed = "site-packages" in path or "dist-packages" in path
    return not (installed or path.startswith(_STANDARD) or is_our_module(scope.get("__name__")))


def _entries(error: BaseException) -> list[TracebackType]:
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def settle(error: BaseException) -> None:
    """Mark `error` as judged, so that no enclosing call tries its own function again because of it."""
    with contextlib.suppress(AttributeError):
        error._anydiff_settled = True  # type: ignore[attr-defined]


def is_settled(error: BaseException) -> bool:
    return hasattr(error, "_anydiff_settled")


def is_final(error: BaseException) -> bool:
    """Whether `error` is judged already, is a structured error about something else, or is the user's `raise`."""
    if is_settled(error):
        return True
    if isinstance(error, DifferentiationError):
        return not isinstance(error, UntraceableError)
    last = _entries(error)[-1]
    return (
        _is_users(last.tb_frame)
        and dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    )


def annotate(error: BaseException, f: Any, backend: Backend | None, x: object = None) -> None:
    """Fill in the facts that a structured error lacks."""
    if not isinstance(error, DifferentiationError):
        return
    if error.function is None:
        error.function = name_and_place(f)
        error.input_type = error.input_type or (None if x is None else str(x))
    error.backend = error.backend or backend


def trim(error: BaseException) -> None:
    """Drop anydiff's frames from the traceback, and the frameworks' frames that come before the user's."""
    entries = _entries(error)
    first = next((i for i, entry in enumerate(entries) if _is_users(entry.tb_frame)), None)
    if first is None and not isinstance(error, DifferentiationError):
        return
    chain = None
    for entry in reversed(entries[first:] if first is not None else []):
        if not _is_ours(entry.tb_frame):
            chain = TracebackType(chain, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = chain


def passed_through(error: BaseException, package: str | None) -> bool:
    """Whether `error` came out of `package`, which may have hidden its frames."""
    if package and any(package in text.lower() for text in (str(error), *getattr(error, "__notes__", ()))):
        return True
    return any(
        str(e.tb_frame.f_globals.get("__name__")).partition(".")[0] == package for e in _entries(error)
    )


def _where(error: BaseException, in_f: bool = True) -> str:
    """The user's last line on the way to `error`, with its source."""
    entries = [entry for entry in _entries(error) if not _is_ours(entry.tb_frame)]
    entries = [entry for entry in entries if _is_users(entry.tb_frame)][-1:] or entries[:in_f]
    if not entries:
        return "."
    path, line = entries[0].tb_frame.f_code.co_filename, entries[0].tb_lineno
    source = linecache.getline(path, line).strip()
    return f", at {os.path.basename(path)}:{line}" + (f":\n    {source}" if source else ".")


def _reason(error: BaseException) -> str:
    text = str(error).strip().partition("\n")[0]
    return f"  cause:    {type(error).__name__}: {text[:140]}{'...' if len(text) > 140 else ''}"


def summary(error: BaseException) -> str:
    """The first line of `error`, for a warning."""
    return str(error).strip().partition("\n")[0].rstrip(".:")[:300] or type(error).__name__


def warn(message: str) -> None:
    """Warn from the line that called into anydiff."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and _is_ours(frame):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def untraceable(error: BaseException, tracer: Framework, works_on: Framework | None) -> UntraceableError:
    """The error for a function that failed under `tracer` but runs on plain arrays of `works_on`."""
    foreign = works_on not in (None, NUMPY, tracer)
    inner = works_on.host() if works_on and foreign else "FiniteDiff()"
    kind = f"{works_on.name} code" if works_on and foreign else "code"
    return UntraceableError(
        f"`<f>` handed a traced value to {kind} that {tracer.name} cannot see into{_where(error)}\n{_reason(error)}",
        "Wrap the function that makes this call, or give it a rule with `custom_rule` or `implicit`:\n"
        f"    g = anydiff.DifferentiateWith(g, anydiff.{inner})",
    )


def closure(error: BaseException | None = None) -> UntraceableError:
    """The error for a function that is only ever given plain values, but found a traced one by itself."""
    where = f"{_where(error)}\n{_reason(error)}" if error else "."
    return UntraceableError(
        f"`<f>` reaches a traced value through a closure, a global or an object, where its derivative is lost{where}",
        "Pass the value as an argument, or apply `anydiff.stop_gradient` to it first if it is meant as a constant.",
    )


def missing_mode(error: BaseException, backend: Backend | None) -> UntraceableError:
    """The error for an operation that lacks a derivative in every mode that `backend` may use."""
    return UntraceableError(
        f"`<f>` uses an operation that {backend or 'the backend'} has no derivative for{_where(error, False)}\n"
        + _reason(error),
        "Try the other `mode`, or wrap that operation in `DifferentiateWith` or give it a `custom_rule`.",
    )
