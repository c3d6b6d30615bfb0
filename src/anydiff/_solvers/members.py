"""Whose a function, a class or a module is, and what it holds."""

from __future__ import annotations

import functools
import itertools
import sys
import types
from collections.abc import Iterator
from typing import Any

from anydiff._values.frames import origin


def _is_function(value: Any) -> bool:
    return type(value) is types.FunctionType


def is_ours(cls: type) -> bool:
    return cls.__module__.startswith("anydiff._solvers.")


def is_users(value: Any) -> bool:
    """Whether a function, a class or a module is the user's own, and not an installed package's."""
    if _is_function(value):
        return origin(value.__globals__.get("__name__") or "", value.__code__.co_filename) == "user"
    if type(value) is types.ModuleType:
        return hasattr(value, "__file__") and origin(value.__name__, value.__file__ or "") == "user"
    return isinstance(value, type) and _is_users_module(value.__module__)


@functools.lru_cache(maxsize=1024)
def _is_users_module(name: str) -> bool:
    return origin(name, getattr(sys.modules.get(name), "__file__", None) or "<frozen>") == "user"


def bases_of(cls: type) -> list[type]:
    return [base for base in cls.__mro__[:-1] if base.__module__ not in ("abc", "typing")] or [cls]


def members_of(cls: type) -> Iterator[tuple[str, Any]]:
    """What the user's classes define, with a subclass's last, so that it wins."""
    for base in filter(is_users, reversed(cls.__mro__)):
        yield from [
            (k, m) for k, m in vars(base).items() if _is_function(m) or not k.startswith(("__", "_abc_"))
        ]


def is_data(member: Any) -> bool:
    return not hasattr(member, "__get__")


def parts_of(member: Any) -> list[Any]:
    """A class's attribute, or else the functions behind its method or property."""
    functions = [member, *[getattr(member, name, None) for name in ("__func__", "fget", "fset", "func")]]
    return [member] if is_data(member) else [*filter(_is_function, functions)]


def attributes_of(value: Any) -> Iterator[tuple[str, Any]]:
    yield from getattr(value, "__dict__", {}).items()
    for name, slot in itertools.chain(
        *[vars(c).items() for c in type(value).__mro__ if "__slots__" in vars(c)]
    ):
        if type(slot) is types.MemberDescriptorType and hasattr(value, name):
            yield name, getattr(value, name)


@functools.lru_cache(maxsize=4096)
def names_in(code: types.CodeType) -> tuple[str, ...]:
    inner = [names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return tuple(dict.fromkeys(itertools.chain(code.co_names, *inner)))
