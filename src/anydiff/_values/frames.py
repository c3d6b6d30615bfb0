"""Whose code a frame runs, and which of the user's lines to name for something that happened in it."""

from __future__ import annotations

import functools
import linecache
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType, TracebackType
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from anydiff._protocol.registry import registered

F = TypeVar("F", bound=Callable[..., Any])
Origin: TypeAlias = Literal["anydiff", "framework", "standard", "library", "installed", "user"]
"""A `"library"` is NumPy or one of its kin. An `"installed"` package is any other."""

_LIBRARIES = ("numpy", "scipy", "pandas", "numba", "array_api_compat")
_entrances: set[CodeType] = set()


@functools.lru_cache(maxsize=4096)
def origin(module: str, file: str = "<frozen>") -> Origin:
    """Whose a module is. Leave out `file` for a compiled one."""
    top = module.partition(".")[0]
    if top.partition("_")[0] == "anydiff":
        return "anydiff"
    if any(top.removesuffix("lib") in (each.requires, *each.companions) for each in registered().values()):
        return "framework"
    if top in sys.stdlib_module_names and (
        top == "builtins" or file.startswith(("<frozen", sys.base_prefix))
    ):
        return "standard"
    if ".tests." in module:  # A library's own tests are a user's code.
        return "user"
    if top in _LIBRARIES:
        return "library"
    return "installed" if "-packages" in file else "user"


def module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""


def origin_of(frame: FrameType) -> Origin:
    return origin(module_of(frame), frame.f_code.co_filename)


def public_name(module: str, name: str) -> str:
    """`scipy.optimize.root` for `root` in `scipy.optimize._root`."""
    return ".".join([*module.partition("._")[0].split(".")[:2], name])


def entrance(f: F) -> F:
    """Marks a function that runs the user's. The lines that led up to it are not to blame for what goes on inside."""
    _entrances.add(f.__code__)
    return f


class Line(NamedTuple):
    file: str
    number: int
    function: str
    library: str | None = None
    """The library's function that it called, if the trouble is in there."""

    @property
    def place(self) -> str:
        return f"{os.path.basename(self.file)}:{self.number}"

    @property
    def quoted(self) -> str:
        """Its source on a line of its own, if that can be found."""
        text = linecache.getline(self.file, self.number).strip()
        return f"\n    {text:.120}" if text else ""

    def __str__(self) -> str:
        return self.place + self.quoted


UNKNOWN = Line("<unknown>", 0, "")


def running_line() -> Line:
    """The user's line that is running now."""
    return _culprit(_callers(sys._getframe(1)))


def failing_line(error: BaseException) -> Line:
    """The user's last line on the way to `error`."""
    return _culprit((entry.tb_frame, entry.tb_lineno) for entry in reversed(traceback_of(error)))


def _callers(frame: FrameType | None) -> Iterator[tuple[FrameType, int]]:
    while frame is not None:
        yield frame, frame.f_lineno
        frame = frame.f_back


def _culprit(frames: Iterable[tuple[FrameType, int]]) -> Line:
    """The innermost line of the user's; else that of an installed package; else the outermost of a library."""
    installed = library = None
    for frame, number in frames:
        code, whose = frame.f_code, origin_of(frame)
        if code in _entrances and (installed or library):
            break
        if whose in ("user", "installed"):
            line = Line(code.co_filename, number, code.co_name, library and library.library)
            if whose == "user":
                return line
            installed = installed or line
        elif whose == "library" and not (library and "<locals>" in code.co_qualname):  # That is a decorator.
            name = public_name(module_of(frame), code.co_qualname.partition(".<")[0])
            library = Line(code.co_filename, number, code.co_name, name)
    return installed or (library._replace(library=None) if library else UNKNOWN)


def traceback_of(error: BaseException) -> list[TracebackType]:
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def warn(warning: Warning) -> None:
    """Warn from the line that called into anydiff."""
    callers = enumerate(_callers(sys._getframe()), 1)
    level = next((level for level, (frame, _) in callers if origin_of(frame) != "anydiff"), 1)
    warnings.warn(warning, stacklevel=level)
