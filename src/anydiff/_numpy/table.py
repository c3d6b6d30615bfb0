"""The table from library functions to the rules that stand in for them."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import pkgutil
import sys
import threading
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, NoReturn, TypeAlias, TypeVar

import numpy as np

from anydiff._numpy import refusals
from anydiff._numpy.native import reaches_proxy
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.signatures import NO_VALUE, Binder
from anydiff._numpy.values import find, known, substitute
from anydiff._values.frames import public_name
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
    on_holders: bool = False
    """Whether proxies may be within its arguments, as in a sparse matrix. Its rule then takes the call as it is."""


ENTRIES: dict[str, Entry] = {}

# An entry is tied to its function once the user has imported the module, so that we never import SciPy.
_waiting: dict[str, list[Entry]] = {}
_bound: dict[int, tuple[Any, Entry, Callable[..., Any] | None]] = {}
_lock = threading.RLock()

SOLVERS: dict[str, Callable[..., Any]] = {}
"""By public name, what runs `(solver, *args, **kwargs)`. A traced value may reach these through a callback alone."""
_SOLVER_MODULES = ("scipy.integrate.", "scipy.optimize.", "anydiff.scipy.")


def add(
    module: str,
    names: str,
    rule: Any,
    kind: Kind = "rule",
    *,
    compiles: bool = True,
    on_holders: bool = False,
) -> None:
    for name in names.split():
        entry = ENTRIES[f"{module}.{name}"] = Entry(f"{module}.{name}", kind, rule, compiles, on_holders)
        _waiting.setdefault(module, []).append(entry)


def rule(names: str, module: str = "numpy", *, compiles: bool = True) -> Callable[[F], F]:
    """Register a rule. It takes the function's arguments as `signatures` says, and at least one holds a proxy."""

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


def solver(function: Any) -> Callable[..., Any] | None:
    """What stands in for `function` if it is a solver with a rule."""
    if not (module := function.__module__ or "").startswith(_SOLVER_MODULES):
        return None
    importlib.import_module("anydiff._solvers")  # It fills `SOLVERS`, as a plugin would.
    run = SOLVERS.get(public_name(module, function.__qualname__))
    return run and functools.partial(run, function)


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
                _bound[id(function)] = function, entry, _extended(function, entry)
            del _waiting[module]


def _extended(function: Any, entry: Entry) -> Callable[..., Any] | None:
    if (own := entry.rule) is None:
        return None
    if not entry.on_holders:
        return extend(function, own, entry.name)
    return lambda *args, **kwargs: (own if reaches_proxy((*args, *kwargs.values())) else function)(
        *args, **kwargs
    )


def extend(function: Any, rule: Callable[..., Any], name: str) -> Callable[..., Any]:
    """A function that is `rule` when given proxies and `function` otherwise. It takes care of `out`."""
    # Signatures are slow to read, so that waits for the first call. Until then no call fits as it is.
    binder: Binder | None = None
    positional, drops_out = -1, False
    keywords: set[str] = set()

    def bound(args: Any, kwargs: Any) -> Any:
        nonlocal binder, positional, keywords, drops_out
        if binder is None:
            binder = Binder(function, rule)
            keywords, drops_out, positional = binder.keywords, binder.has_out, binder.positional
        args, options, out = binder(args, kwargs)
        value = rule(*args, **options)
        return value if out is None else _assign(out, value)

    @functools.wraps(function, assigned=("__name__",), updated=())
    def extended(*args: Any, **kwargs: Any) -> Any:
        if args and type(args[0]) is Proxy:
            lead: Any = args[0]
        elif len(args) > 1 and type(args[1]) is Proxy:
            lead = args[1]
        elif (lead := find((*args, *kwargs.values()) if kwargs else args)) is None:
            return function(*args, **kwargs)
        if lead.tracing.closed:
            args, kwargs = substitute((args, kwargs), _unless_open)
            return extended(*args, **kwargs)
        try:
            if len(args) <= positional:
                if not kwargs:
                    return rule(*args)
                if drops_out and kwargs.get("out", ...) is None:
                    del kwargs["out"]
                for key in kwargs:
                    if key not in keywords or kwargs[key] is NO_VALUE:
                        break
                else:
                    return rule(*args, **kwargs)
            return bound(args, kwargs)
        except Exception as error:
            if (
                isinstance(error, (DifferentiationError, Warning, FloatingPointError))
                or error is lead.tracing.failure
                or error is lead.tracing.guarded_error
            ):
                raise
            failure = error
        _raise_own_error(function, args, kwargs, lead)
        _refuse(name, failure, lead)

    return extended


def _unless_open(proxy: Proxy) -> Any:
    return proxy.concrete() if proxy.tracing.closed else proxy


def _assign(out: Any, value: Any) -> Any:
    (out,) = out if isinstance(out, tuple) else (out,)
    if np.shape(value) != out.shape:
        raise ValueError("output array has the wrong shape")
    np.copyto(out, value)
    return out if (found := find(out)) is None else found


def _raise_own_error(function: Any, args: Any, kwargs: Any, lead: Proxy) -> None:
    """Raise what the real function does for such arguments: the user's code may be waiting for just that."""
    # Values that are not known are given as ones, which make any matrix singular.
    spurious = (Warning, np.linalg.LinAlgError) if lead.is_abstract else (Warning,)
    args, kwargs = known((args, kwargs))
    with contextlib.suppress(*spurious), np.errstate(all="ignore"):
        function(*args, **kwargs)


def _refuse(name: str, cause: Exception, lead: Proxy) -> NoReturn:
    refusal = refusals.unsupported(name, f"has no derivative for these arguments ({str(cause)[:80]!r})")
    refusal.__cause__ = cause
    lead.tracing.fail(refusal)
