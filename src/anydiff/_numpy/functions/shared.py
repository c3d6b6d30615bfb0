"""What the rules share: the derived functions of all backends, as NumPy code on proxies, and a few helpers.

A rule runs a derived function where a framework's own might differ from NumPy's, or have wrong derivatives.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np

from anydiff._namespace.complete import complete_namespace
from anydiff._numpy import table
from anydiff._numpy.proxy import Proxy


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
