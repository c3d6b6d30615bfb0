"""What a function that is not rewritten does besides computing its result."""

from __future__ import annotations

import collections
import dis
import functools
import itertools
import types
from typing import Any

import numpy as np

from anydiff._numpy.proxy import Proxy

_UNREPEATABLE_MODULES = ("time", "posix", "nt", "secrets", "uuid", "subprocess", "socket", "urllib")
_UNREPEATABLE = frozenset(
    [
        "open",
        "input",
        "globals",
        "now",
        "today",
        "utcnow",
        "load",
        "loadmat",
        "loadtxt",
        "genfromtxt",
        "fromfile",
        "getenv",
        "read",
        "readline",
        "readlines",
        "read_text",
        "read_bytes",
        "read_csv",
        "read_excel",
        "read_parquet",
        "read_json",
        "read_table",
        "read_pickle",
    ]
)
_SEEDED = ("default_rng", "RandomState", "Random", "SeedSequence", "PCG64", "MT19937", "Philox", "SFC64")

_STRICT = {"errstate": "raise", "seterr": "raise"} | dict.fromkeys(
    ("simplefilter", "filterwarnings", "catch_warnings"), "error"
)

_PURE_MODULES = ("numpy", "scipy", "math", "cmath", "builtins", "operator", "functools", "itertools", "copy")
_WRITERS = frozenset(
    [
        "print",
        "next",
        "setattr",
        "delattr",
        "exec",
        "eval",
        "breakpoint",
        "setitem",
        "delitem",
        "iadd",
        "isub",
        "imul",
        "itruediv",
        "copyto",
        "put",
        "putmask",
        "place",
        "put_along_axis",
        "fill_diagonal",
        "at",
        "fill",
        "sort",
        "partition",
        "resize",
        "setflags",
        "byteswap",
        "tofile",
        "dump",
        "save",
        "savez",
        "savetxt",
        "savemat",
        "seterr",
        "set_printoptions",
        "rvs",
    ]
)
_READ_ONLY_TYPES = (types.ModuleType, type, tuple, str, int, float, complex, range, frozenset, type(None))
JOURNALLED = (list, dict, collections.deque)
"""What their methods do in an arm can be taken back."""

Identity = tuple[str, str, Any]
"""A function's module, its name, and the object whose method it is."""


def identify(function: Any) -> Identity:
    this = getattr(function, "__self__", None)
    is_method = this is not None and not isinstance(this, (types.ModuleType, type))
    module = getattr(type(this) if is_method else function, "__module__", None)
    module = module or getattr(this, "__module__", None) or type(function).__module__
    return str(module).lstrip("_"), getattr(function, "__name__", ""), this


def is_unrepeatable(identity: Identity, args: Any, kwargs: Any) -> bool:
    """Whether it reads a clock, a file or the system's randomness."""
    module, name, _ = identity
    if name in _SEEDED:
        return all(value is None for value in (*args, *kwargs.values()))
    return name in _UNREPEATABLE or (module.partition(".")[0] in _UNREPEATABLE_MODULES and name != "sleep")


@functools.lru_cache(maxsize=1024)
def catches(code: types.CodeType) -> bool:
    """Whether it has an `except`: one that matches a class, or a bare one, which drops the exception at once."""
    names = [instruction.opname for instruction in dis.get_instructions(code)]
    return "CHECK_EXC_MATCH" in names or ("PUSH_EXC_INFO", "POP_TOP") in itertools.pairwise(names)


def makes_errors(identity: Identity, args: Any, kwargs: Any) -> bool:
    """Whether it makes NumPy's warnings raise, which compiled code has none of."""
    words = [word for word in (*args, *kwargs.values()) if type(word) is str]
    return _STRICT.get(identity[1]) in words


def may_draw(identity: Identity) -> bool:
    module, name, _ = identity
    return "random" in module or name == "rvs"


def only_computes(function: Any, args: Any, kwargs: Any) -> bool:
    module, name, this = identify(function)
    if isinstance(this, JOURNALLED):
        return True
    if type(this) is Proxy:  # Its writes are made under a `where`.
        return name != "setflags" and kwargs.get("out") is None
    is_known = isinstance(this, (*_READ_ONLY_TYPES, np.ndarray, np.generic, np.ufunc))
    has_out = kwargs.get("out") is not None or len(args) > getattr(function, "nin", len(args))
    overwrites = any(key.startswith("overwrite") and value for key, value in kwargs.items())
    writes = has_out or overwrites or (name in _WRITERS and function is not np.sort) or name.startswith("__")
    is_pure = module.partition(".")[0] in _PURE_MODULES and "random" not in module
    is_record = isinstance(function, type) and issubclass(function, (tuple, BaseException))
    return is_record or (is_known and is_pure and not writes)
