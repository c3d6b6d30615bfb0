"""What the rules share: the derived functions of all backends, as NumPy code on proxies, and a few helpers.

A rule runs a derived function where a framework's own might differ from NumPy's, or have wrong derivatives.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from anydiff._namespace.complete import complete_namespace
from anydiff._numpy import table
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.values import raise_if_failed


class _Extended:
    """One of NumPy's modules, in which each function that has a rule takes proxies."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        return _Extended(found) if isinstance(found, ModuleType) else table.lookup(found) or found


derived = complete_namespace(_Extended(np)).derived


def held(a: Any) -> Any:
    """`a` with no derivative. Unlike `concrete`, it needs no value."""
    if type(a) is not Proxy:
        return a
    return Proxy(a.tracing, a.tracing.framework.stop_gradient(a.native), a.dtype, a.kind)


def peek(a: Any) -> Any:
    """The value of `a` if it is known, and else `None`."""
    return a.tracing.peek(a.native) if type(a) is Proxy else a


def peek_to_check(a: Any) -> Any:
    """`peek`, for a check that raises. If the function may catch that, it cannot be skipped, so `a` has to be known."""
    return a.concrete() if type(a) is Proxy and a.tracing.may_catch else peek(a)


def finite(a: Any, is_checked: bool = True) -> Any:
    """`a`, after the check that SciPy makes of its arguments. Compiled code mostly skips that."""
    if is_checked and type(a) is Proxy:
        raise_if_failed(a, np.asarray_chkfinite, a)
    elif is_checked:
        np.asarray_chkfinite(a)
    return a


def holds(condition: Any) -> bool:
    """Whether `condition` is known to be true everywhere."""
    return type(condition) is not Proxy and bool(condition.all())


Arm = tuple[Callable[..., Any], *tuple[Any, ...]]
"""A formula, and for each argument a constant at which it is smooth, or `None` if it is so at any."""


def branch(condition: Any, arguments: Sequence[Any], first: Arm, second: Arm) -> Any:
    """One formula of `arguments` where `condition`, and another elsewhere. They may return tuples.

    Each is given harmless numbers where it is not taken, so that no derivative there is NaN. One that is known
    to be taken nowhere is skipped.
    """
    if type(condition) is not Proxy:
        if condition.all():
            return first[0](*arguments)
        if not condition.any():
            return second[0](*arguments)
    values = []
    for (formula, *numbers), is_taken in ((first, condition), (second, ~condition)):
        pairs = zip(arguments, numbers, strict=True)
        values.append(
            formula(*[a if number is None else np.where(is_taken, a, number) for a, number in pairs])
        )
    if isinstance(values[0], tuple):
        return tuple(np.where(condition, a, b) for a, b in zip(*values, strict=True))
    return np.where(condition, *values)
