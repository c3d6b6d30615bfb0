"""The errors of the front end, and finding the user's line for them."""

from __future__ import annotations

import functools
import linecache
import os
import sys
from types import FrameType
from typing import NamedTuple

from anydiff._protocol.registry import registered
from anydiff._running.blame import is_our_module
from anydiff.errors import UntraceableError

_LIBRARIES = ("numpy", "scipy", "pandas", "numba", "array_api_compat")


CACHE_HIT = (
    "a comparison with a stored array",
    "picks a cached result that has no derivative",
    "Turn the cache off while differentiating.",
)
"""The arguments of `unsupported` for a function that finds its argument in a cache."""


def is_library(module: str) -> bool:
    """Whether a module's lines mean nothing to the user. A library's own tests are user code."""
    top = module.partition(".")[0]
    return (top in _LIBRARIES or top in sys.stdlib_module_names) and ".tests." not in module


@functools.lru_cache(maxsize=4096)
def is_native_code(module: str) -> bool:
    """Whether a module is anydiff's or a framework's."""
    top = module.partition(".")[0].removesuffix("lib")
    return is_our_module(module) or any(top == backend.requires for backend in registered().values())


def public_name(module: str, name: str) -> str:
    """`scipy.optimize.root` for `root` in `scipy.optimize._root`."""
    return ".".join([*module.partition("._")[0].split(".")[:2], name])


class Line(NamedTuple):
    place: str
    """`file:line`."""
    text: str
    function: str
    library: str | None
    """The library's function that it called, if the trouble is in there."""


def user_line() -> Line:
    """The innermost line of user code, or the outermost of a library if `f` itself is the library's."""
    frame: FrameType | None = sys._getframe(1)
    library = None
    while frame is not None:
        module = frame.f_globals.get("__name__") or ""
        if module == "anydiff._numpy.front" and library is not None:
            break
        if not is_native_code(module):
            if not is_library(module):
                return _line(frame, library)
            is_decorator = "<locals>" in frame.f_code.co_qualname
            library = library if library and is_decorator else frame
        frame = frame.f_back
    return _line(library, None) if library else Line("an unknown line", "", "", None)


def _line(frame: FrameType, library: FrameType | None) -> Line:
    file, number = frame.f_code.co_filename, frame.f_lineno
    called = library and public_name(
        library.f_globals["__name__"], library.f_code.co_qualname.partition(".<")[0]
    )
    return Line(
        f"{os.path.basename(file)}:{number}",
        linecache.getline(file, number).strip(),
        frame.f_code.co_name,
        called,
    )


def unsupported(what: str, why: str, hint: str = "") -> UntraceableError:
    line = user_line()
    call = what if line.library in (None, what) else f"{line.library}, and so to {what}"
    quoted = f"\n    {line.text:.100}" if line.text else ""
    name = line.function if line.function.isidentifier() else "g"
    remedy = f"    {name} = anydiff.DifferentiateWith({name}, anydiff.FiniteDiff())"
    return UntraceableError(
        f"At {line.place}, a traced value goes to {call}, which {why}.{quoted}",
        f"{hint} {'Or wrap' if hint else 'Wrap'} the function that has this line:\n{remedy}".lstrip(),
    )


def stale() -> UntraceableError:
    return UntraceableError(
        f"At {user_line().place}, a value is used that `<f>` stored while being compiled, so it has none.",
        "Return it with has_aux=True, or differentiate without compiling: Jax(compile=False).",
    )
