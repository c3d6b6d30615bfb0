"""What `DifferentiateWith`, `custom_rule` and `implicit` share: turning a call into a `Rule` and applying it."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from anydiff import _diagnosis as diagnosis
from anydiff._backend import Backend
from anydiff._framework import Array, Arrays, Framework, Spec
from anydiff._registry import loaded_frameworks, shielded
from anydiff._rules import shapes
from anydiff._rules.body import Body
from anydiff._rules.guard import Guard
from anydiff._rules.rule import Rule, apply
from anydiff._rules.snapshots import arguments_of_now, with_closure_of_now
from anydiff._usage import USAGE
from anydiff._values.arrays import framework_of, is_abstract, owner, spec_of, to_numpy
from anydiff._values.call import Template, read_call, stand_in
from anydiff._values.describe import a_type, name_of
from anydiff._values.frozen import Frozen, is_frozen
from anydiff._values.home import Home, at_home, home_of, host_of
from anydiff.errors import UnsupportedInputError


class Call(NamedTuple):
    """One call of a wrapper, less its arrays."""

    template: Template
    inputs: list[Spec]
    home: Home
    host: Framework | None
    guard: Guard
    used: Callable[[], None] | None

    def now(self, f: Callable[..., Any]) -> Callable[..., Any]:
        """`f` as it is at this call, for running it later."""
        return with_closure_of_now(f) if self.host else f


class Wrapper(Frozen):
    """A function with derivatives of its own, called as `g(x, *args, **kwargs)`."""

    def __init__(self, f: Callable[..., Any], output_like: Any, backend: Backend | None = None) -> None:
        if not callable(f):
            raise UnsupportedInputError(
                f"Cannot wrap {a_type(f)}, which cannot be called.", "Pass the function first."
            )
        loaded_frameworks()
        functools.update_wrapper(self, f, updated=())
        self._f, self._output_like, self._backend = f, output_like, backend

    def _title(self) -> str:
        raise NotImplementedError

    def _build(self, call: Call, arrays: Arrays) -> tuple[Rule, Body]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{name_of(self._f)} wrapped in {self._title()}>"

    def __get__(self, instance: Any, cls: type | None = None) -> Any:
        """As a method, its first argument after `self` is the differentiated one."""
        return self if instance is None else types.MethodType(self._as_method, instance)

    def _as_method(self, instance: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._bound(lambda f: types.MethodType(f, instance))(*args, **kwargs)

    def _bound(self, bind: Callable[[Any], Any]) -> Wrapper:
        """A copy in which `bind` has been applied to each of the user's functions."""
        bound = object.__new__(type(self))
        vars(bound).update(vars(self), _f=bind(self._f))
        if callable(self._output_like):
            bound._output_like = bind(self._output_like)
        return bound

    def __reduce_ex__(self, protocol: Any) -> Any:
        """As a decorator it has taken the function's name, under which it is found again."""
        found: Any = sys.modules.get(getattr(self, "__module__", ""))
        name = vars(self).get("__qualname__", "")
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else super().__reduce_ex__(protocol)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return shielded(self._call)(args, kwargs)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (leaf := stand_in((args, kwargs))) is not None:
            return leaf.__anydiff_call__(self, args, kwargs)
        guard = Guard(self._f, self._title, self._backend)
        with guard:
            if not args:
                raise UnsupportedInputError(
                    "`<f>` got no positional argument.", "Pass the differentiated one first."
                )
            template, arrays = read_call(args[0], args[1:], kwargs)
            guard.x = template.x
            guard.host = host = host_of(arrays)
            home = _home(template, arrays, host)
            if len(arrays) > 1:
                template, arrays = at_home(template, arrays, home, home.framework)
                if host:  # A derivative is taken later, when the caller may have refilled these.
                    arrays = [a.copy() if type(a) is np.ndarray else a for a in arrays]
            call = Call(template, list(map(spec_of, arrays)), home, host, guard, self._counter())
            rule, body = self._build(call, arrays)
            if self._output_like is not None and body.layout is None and any(map(is_abstract, arrays)):
                body.expect(
                    self._output_like(*args, **kwargs) if callable(self._output_like) else self._output_like
                )
            body.watches = [
                watch for kind in ([host] if host else loaded_frameworks()) if (watch := kind.watch())
            ]
            try:
                ys = apply(rule, arrays, home.framework, home.device)
                body.outputs()
                strays = body.strays
            finally:
                body.watches, body.strays = (), []
            if host and template.structures and not any(map(is_abstract, arrays)):
                body.restored = arguments_of_now(template)
            elif host and (found := shapes.current()[1]) is not None and not self._is_fixed(template):
                found[shapes.LATE] = None
            if strays:
                ys = self._tethered(ys, strays, call)
            assert body.layout is not None
            if body.numbers:
                ys = [_number(y) if i in body.numbers else y for i, y in enumerate(ys)]
            return body.layout.fill(ys)

    def _is_fixed(self, template: Template) -> bool:
        return is_frozen(self._f) and all(
            is_frozen(a) and not isinstance(a, (dict, list)) for a in template.statics()
        )

    def _counter(self) -> Callable[[], None] | None:
        if (usage := USAGE.get()) is None:
            return None
        name = name_of(self._f)
        usage.rules.setdefault(name, 0)
        return lambda: usage.rules.update({name: usage.rules[name] + 1})

    def _tethered(self, ys: Arrays, strays: Arrays, call: Call) -> Arrays:
        error, framework = diagnosis.closure(), framework_of(strays[0])
        call.guard.mark(error)
        if any(map(framework.is_live, strays)):
            raise error
        return framework.tether(ys, strays, error) if call.home.framework is framework else ys


def _home(template: Template, arrays: Arrays, host: Framework | None) -> Home:
    """Where `x` lives; but if it is NumPy's or a stranger to the host, where the other arguments do."""
    home = home_of(arrays[: template.x.active])
    if host is None or home.framework is host:
        return home
    return home_of([a for a in arrays if owner(a) is host])


def _number(a: Array) -> Any:
    value = to_numpy(a)
    return a if value is None or framework_of(a).is_live(a) else value.item()
