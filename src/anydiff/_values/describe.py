"""How values, paths and functions are printed in errors."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Sequence
from typing import Any

from anydiff._protocol.arrays import Spec
from anydiff._values import tree
from anydiff._values.arrays import owner

_MOST_CHILDREN = 8
_MOST_LEVELS = 5


def describe(value: Any, level: int = 0) -> str:
    """The type of a tree, such as `(float64[7], {'status': str})`."""
    if isinstance(value, Spec):
        return str(value)
    if framework := owner(value):
        return str(framework.spec(value))
    if type(value) in (float, complex):
        return "float64[]" if type(value) is float else "complex128[]"
    node = tree.split(value)
    if node is None:
        return "None" if value is None else type(value).__name__
    _, _, keys, children = node
    shown = min(len(children), _MOST_CHILDREN if level < _MOST_LEVELS else 0)
    parts = [describe(child, level + 1) for child in children[:shown]]
    more = ["..."] if shown < len(children) else []
    if type(value) is list:
        return f"[{', '.join(parts + more)}]"
    if type(value) is tuple:
        return f"({', '.join(parts + more)}{',' if len(value) == 1 else ''})"
    if isinstance(value, dict):
        return f"{{{', '.join([f'{k!r}: {p}' for k, p in zip(keys, parts, strict=False)] + more)}}}"
    return (
        f"{type(value).__name__}({', '.join([f'{k}={p}' for k, p in zip(keys, parts, strict=False)] + more)})"
    )


def locate(root: str, path: Sequence[Any]) -> str:
    """A path as an expression, such as `output[1]['status']`."""
    return root + "".join(f"[{key!r}]" for key in path)


def a_type(value: object) -> str:
    """`"a str"`, `"an object array"` or `"None"`."""
    if value is None:
        return "None"
    name = type(value).__name__
    if name == "ndarray":
        name = f"{value.dtype.name} array"  # type: ignore[attr-defined]
    return f"{'an' if name[0] in 'aeiouAEIOU' else 'a'} {name}"


def innermost(f: Any) -> Any:
    """The function inside any partials and decorators."""
    f = inspect.unwrap(f)
    return innermost(f.func) if isinstance(f, functools.partial) else f


def name_of(f: Any) -> str:
    f = innermost(f)
    return str(getattr(f, "__name__", type(f).__name__))


def name_and_place(f: Any) -> str:
    """Such as `solve (model.py:41)`."""
    code = getattr(innermost(f), "__code__", None)
    return (
        f"{name_of(f)} ({os.path.basename(code.co_filename)}:{code.co_firstlineno})" if code else name_of(f)
    )
