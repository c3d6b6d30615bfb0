"""Reading a call by the real function's signature, so that its rule gets each argument or the call is refused.

A rule takes the function's required arguments in order, and under their own names those options that it has a
derivative for. It need not mention the others.
"""

from __future__ import annotations

import inspect
import sys
import types
from collections.abc import Callable
from inspect import Parameter
from typing import Any

import numpy as np

NO_VALUE = np._NoValue
"""What NumPy's own Python code passes on for an option that it was not given."""

HARMLESS = frozenset(
    (
        *("overwrite_a", "overwrite_ab", "overwrite_b", "overwrite_input", "overwrite_x"),
        *("lwork", "optimize", "permc_spec", "use_umfpack", "workers"),
        *("device", "like", "subok", "xp"),
    )
)
"""Options that only save time or memory, or that mean nothing for a plain `ndarray`."""

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


def is_written_in_python(function: Any) -> bool:
    """If not, its signature is only documentation, which may be missing or wrong, and the rule's must do."""
    function = inspect.unwrap(function)
    return types.FunctionType in (type(function), type(type(function).__call__))


class _Parameters:
    def __init__(self, function: Any) -> None:
        parameters = inspect.signature(function).parameters.values()
        kinds = {p.kind for p in parameters}
        self.positional = [p.name for p in parameters if p.kind in _POSITIONAL]
        self.named = {p.name for p in parameters if p.kind in _NAMED}
        self.defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self.takes_any_positional = Parameter.VAR_POSITIONAL in kinds
        self.takes_any_named = Parameter.VAR_KEYWORD in kinds


class Binder:
    """Turns the arguments of a call of `function` into those of `rule`."""

    def __init__(self, function: Any, rule: Callable[..., Any]) -> None:
        self._own = own = _Parameters(rule)
        self._real = real = _Parameters(function) if is_written_in_python(function) else own
        self._required = [name for name in real.positional if name not in real.defaults]
        # Only an elementwise ufunc can leave some entries of `out` alone, so only its rule sees `out`.
        self._assigns = not isinstance(function, np.ufunc) or function.signature is not None
        self.positional = self._in_place()
        """How many positional arguments the rule can be given as they are."""
        self.keywords = {name for name in real.named - {*self._required} if self._takes(name)}
        """Likewise the keywords."""
        self.has_out = "out" in real.named

    def _takes(self, name: str) -> bool:
        if name == "device" or (name == "out" and self._assigns):
            return False
        return name in self._own.named or self._own.takes_any_named

    def _in_place(self) -> int:
        own, real = self._own, self._real
        for i, name in enumerate(real.positional):
            is_same = own.positional[i] == name if i < len(own.positional) else own.takes_any_positional
            if not (is_same or name in self._required) or (name == "out" and self._assigns):
                return i
        return sys.maxsize if real.takes_any_positional else len(real.positional)

    def __call__(self, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any], Any]:
        """The rule's positional and keyword arguments, and `out`. Raises `TypeError` if they do not fit."""
        real, count = self._real, min(len(args), self.positional)
        named = dict(zip(real.positional[count:], args[count:], strict=False))
        is_known = real.takes_any_named or kwargs.keys() <= real.named
        is_repeated = not kwargs.keys().isdisjoint(real.positional[: len(args)])
        if count + len(named) < len(args) or is_repeated or not is_known:
            raise TypeError("the arguments do not fit the signature")
        named.update(kwargs)
        leading = [*args[:count], *[named.pop(name) for name in self._required[count:]]]
        out = named.pop("out", None) if self._assigns else None
        options = {}
        for name, value in named.items():
            if value is not NO_VALUE and self._takes(name):
                options[name] = value
            elif not self._changes_nothing(name, value):
                raise TypeError(f"the option `{name}`")
        return leading, options, out

    def _changes_nothing(self, name: str, value: Any) -> bool:
        if name == "device":
            return value in (None, "cpu")
        default = self._real.defaults.get(name, NO_VALUE)
        is_default = value is default or (type(value) is type(default) in (int, str) and value == default)
        return is_default or value is NO_VALUE or (name in HARMLESS and name in self._real.named)
