"""The table from library functions to the rules that stand in for them."""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
import sys
import threading
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from anydiff._numpy import refusals
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.values import find, known, substitute
from anydiff.errors import DifferentiationError

F = TypeVar("F", bound=Callable[..., Any])
Kind: TypeAlias = Literal["rule", "source", "constant"]
"""It has a rule; the library's own Python code is traced; or its result is piecewise constant."""


class Entry(NamedTuple):
    name: str
    kind: Kind
    rule: Callable[..., Any] | None
    compiles: bool
    """False if it needs the values, as for a result whose shape depends on them."""


NO_VALUE = np._NoValue
"""What NumPy's own Python code passes on for an option that it was not given."""

ENTRIES: dict[str, Entry] = {}

# An entry is tied to its function once the user has imported the module, so that we never import SciPy.
_waiting: dict[str, list[Entry]] = {}
_bound: dict[int, tuple[Any, Entry, Callable[..., Any] | None]] = {}
_lock = threading.RLock()


def add(module: str, names: str, rule: Any, kind: Kind = "rule", *, compiles: bool = True) -> None:
    for name in names.split():
        entry = ENTRIES[f"{module}.{name}"] = Entry(f"{module}.{name}", kind, rule, compiles)
        _waiting.setdefault(module, []).append(entry)


def rule(names: str, module: str = "numpy", *, compiles: bool = True) -> Callable[[F], F]:
    """Register a rule. It takes the function's own arguments, of which at least one holds a proxy."""

    def register(function: F) -> F:
        add(module, names, function, compiles=compiles)
        return function

    return register


def lookup(function: Any) -> Callable[..., Any] | None:
    """`function` extended to proxies, if it has a rule."""
    if id(function) not in _bound and not sys.modules.keys().isdisjoint(_waiting):
        _bind_imported()
    found = _bound.get(id(function))
    return found[2] if found else None


def entry_of(function: Any) -> Entry | None:
    lookup(function)
    found = _bound.get(id(function))
    return found[1] if found else None


def _bind_imported() -> None:
    with _lock:
        for module in [module for module in _waiting if module in sys.modules]:
            importlib.import_module(module)  # Waits, should another thread be halfway through it.
            for entry in _waiting[module]:
                try:
                    function = pkgutil.resolve_name(f"{module}:{entry.name.removeprefix(module + '.')}")
                except AttributeError:
                    continue  # Not in this version of the library.
                function = function.__func__ if inspect.ismethod(function) else function
                extended = extend(function, entry.rule, entry.name) if entry.rule else None
                _bound[id(function)] = function, entry, extended
            del _waiting[module]


def extend(function: Any, rule: Callable[..., Any], name: str) -> Callable[..., Any]:
    """A function that is `rule` when given proxies and `function` otherwise. It takes care of `out`."""
    parameters = list(inspect.signature(rule).parameters)
    out_at = parameters.index("out") if "out" in parameters else sys.maxsize
    assigns = not isinstance(function, np.ufunc)

    @functools.wraps(function, assigned=("__name__",), updated=())
    def extended(*args: Any, **kwargs: Any) -> Any:
        lead = args[0] if args and type(args[0]) is Proxy else find((*args, *kwargs.values()))
        if lead is None:
            return function(*args, **kwargs)
        if lead.tracing.closed:
            args, kwargs = substitute((args, kwargs), lambda p: p.concrete() if p.tracing.closed else p)
            return extended(*args, **kwargs)
        try:
            if not kwargs and len(args) <= out_at:
                return rule(*args)
            options = {key: value for key, value in kwargs.items() if value is not NO_VALUE}
            out: Any = (args[out_at] if len(args) > out_at else options.pop("out", None)) if assigns else None
            value = rule(*args, **options)
            return value if out is None else _assign(out[0] if isinstance(out, tuple) else out, value)
        except Exception as error:
            if isinstance(error, (DifferentiationError, Warning)) or error is lead.tracing.failure:
                raise
            if (own := _own_error(function, args, kwargs)) is not None:
                raise own from None
            refusal = refusals.unsupported(
                name, f"has no derivative for these arguments ({str(error)[:80]!r})"
            )
            refusal.__cause__ = error
            lead.tracing.fail(refusal)

    return extended


def _assign(out: Any, value: Any) -> Any:
    if np.shape(value) != out.shape:
        raise ValueError("output array has the wrong shape")
    np.copyto(out, value)
    return out if (found := find(out)) is None else found


def _own_error(function: Any, args: Any, kwargs: Any) -> Exception | None:
    """What the real function raises for such arguments: the user's code may be waiting for just that."""
    args, kwargs = known((args, kwargs))
    try:
        with np.errstate(all="ignore"):
            function(*args, **kwargs)
    except Warning:
        return None
    except Exception as error:
        return error
    return None
