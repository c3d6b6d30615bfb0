"""The derived functions that all backends share, as NumPy code on proxies.

A rule runs one of these where a framework's own function might differ from NumPy's, or have wrong derivatives.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np

from anydiff._namespace.complete import complete_namespace
from anydiff._numpy import table


class _Extended:
    """One of NumPy's modules, in which each function that has a rule takes proxies."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        return _Extended(found) if isinstance(found, ModuleType) else table.lookup(found) or found


derived = complete_namespace(_Extended(np)).derived
