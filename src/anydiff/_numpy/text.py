"""Refusing traced values that leave as text and come back as numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy.trace import refuse, running

_TEXT_READERS = {
    "builtins": ("eval", "exec"),
    "ast": ("literal_eval",),
    "json": ("load", "loads"),
    "numpy": ("loadtxt", "genfromtxt", "fromstring", "fromfile"),
    "pandas": ("read_csv", "read_table"),
    "subprocess": ("run", "call", "check_call", "check_output", "__init__", "communicate", "getoutput"),
    "os": ("popen",),
    "posix": ("system",),
    "nt": ("system",),
}


def reads_text(module: str, name: str) -> bool:
    return name in _TEXT_READERS.get(module.partition(".")[0], ())


def _check_text(name: str) -> None:
    """Printing a traced value is harmless, unless numbers come back by way of text."""
    if running.trace and running.trace.formatted:
        refuse(
            f"{name}, as the text that was made of it at {running.trace.formatted}",
            "would drop its derivative",
        )


def guard_text(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    _check_text(name)
    return function


def note_key(key: Any) -> None:
    """A look-up by the text of a traced value is a hit in a cache, perhaps of a result with no derivative."""
    trace = running.trace
    if trace and trace.formatted and trace.observed:
        parts = key if type(key) is tuple else (key,)
        if any(isinstance(part, str) and any(map(str.isdigit, part)) for part in parts):
            trace.observed.doubt("branch")


def may_parse(function: Any) -> bool:
    if isinstance(function, type):
        return issubclass(function, (float, complex, np.inexact)) or function.__name__ in (
            "Decimal",
            "Fraction",
        )
    return getattr(function, "__name__", None) in ("array", "asarray", "asanyarray", "fromiter", "astype")


def guard_parser(function: Any, instead: Callable[..., Any]) -> Callable[..., Any]:
    """`instead`, refused when it turns text into finite numbers."""

    def is_text(value: Any) -> bool:
        if isinstance(value, (list, tuple)):
            return any(map(is_text, value))
        return isinstance(value, (str, bytes)) or (type(value) is np.ndarray and value.dtype.kind in "US")

    def guarded(*args: Any, **kwargs: Any) -> Any:
        value = instead(*args, **kwargs)
        source = this if type(this := getattr(function, "__self__", None)) is np.ndarray else args[:1]
        if is_text(source) and not is_text(value) and np.isfinite(np.asarray(value, complex)).any():
            _check_text(f"{function.__name__}()")
        return value

    return guarded
