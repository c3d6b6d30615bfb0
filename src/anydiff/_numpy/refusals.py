"""The errors of the front end, and finding the user's line for them."""

from __future__ import annotations

import linecache
import os
import sys
from types import FrameType

from anydiff.errors import UntraceableError

_LIBRARIES = frozenset(("numpy", "scipy", "pandas", "numba", "jax", "torch", "autograd", "array_api_compat"))


def is_library(module: str) -> bool:
    """Whether a module's lines mean nothing to the user. A library's own tests are user code."""
    top = module.partition(".")[0]
    return (top in _LIBRARIES or top in sys.stdlib_module_names) and ".tests." not in module


def is_ours(module: str) -> bool:
    return module.partition(".")[0].partition("_")[0] == "anydiff"


def public_name(module: str, name: str) -> str:
    """`scipy.optimize.root` for `root` in `scipy.optimize._root`."""
    return ".".join([*module.partition("._")[0].split(".")[:2], name])


def user_line() -> tuple[str, str, str | None]:
    """The innermost line of user code as `file:line`, its text, and the library function that it is in."""
    frame: FrameType | None = sys._getframe(1)
    library = None
    while frame is not None:
        module = frame.f_globals.get("__name__") or ""
        if module == "anydiff._numpy.front" and library is not None:
            break
        if not is_ours(module):
            if not is_library(module):
                return *_place(frame), _name(library)
            is_decorator = "<locals>" in frame.f_code.co_qualname
            library = library if library and is_decorator else frame
        frame = frame.f_back
    return (*_place(library), None) if library else ("an unknown line", "", None)


def _place(frame: FrameType) -> tuple[str, str]:
    file, line = frame.f_code.co_filename, frame.f_lineno
    return f"{os.path.basename(file)}:{line}", linecache.getline(file, line).strip()


def _name(frame: FrameType | None) -> str | None:
    if frame is None:
        return None
    return public_name(frame.f_globals["__name__"], frame.f_code.co_qualname.partition(".<locals>")[0])


def unsupported(what: str, why: str, hint: str = "") -> UntraceableError:
    place, text, library = user_line()
    call = what if library in (None, what) else f"{library}, and so to {what}"
    quoted = f"\n    {text:.100}" if text else ""
    return UntraceableError(
        f"At {place}, a traced value goes to {call}, which {why}.{quoted}",
        f"{hint}{chr(10) if hint else ''}To take that step by finite differences, put it in a function "
        "`step` and call ad.DifferentiateWith(step, ad.FiniteDiff())(x) instead.",
    )


def stale() -> UntraceableError:
    return UntraceableError(
        f"At {user_line()[0]}, a value is used that `<f>` stored while being compiled, so it has none.",
        "Return it with has_aux=True, or differentiate without compiling: ad.Jax(compile=False).",
    )
