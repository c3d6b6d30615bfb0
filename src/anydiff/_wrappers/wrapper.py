"""What `DifferentiateWith`, `custom_rule` and `implicit` share: turning a call into a `Rule` and applying it."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, Generic, NamedTuple, Self, overload

import numpy as np

from anydiff._kernels.usage import USAGE
from anydiff._protocol.arrays import Array, Arrays, Spec
from anydiff._protocol.backend import Backend
from anydiff._protocol.framework import Framework
from anydiff._protocol.names import is_known_by_name
from anydiff._protocol.registry import loaded_frameworks, shielded
from anydiff._protocol.rule import Rule
from anydiff._running import blame
from anydiff._running.evaluated import Evaluated
from anydiff._running.route import Traced, routed
from anydiff._values.arguments import Arguments, holds_numpy, read_arguments, stand_in
from anydiff._values.arrays import framework_of, is_abstract, owner, spec_of, to_numpy
from anydiff._values.describe import a_type, name_of
from anydiff._values.frozen import Frozen, is_frozen
from anydiff._values.observations import note_own_derivative
from anydiff._values.placement import Placement, host_of, place, placement_of
from anydiff._wrappers import shapes
from anydiff._wrappers.guard import Guard
from anydiff._wrappers.rule import apply
from anydiff._wrappers.snapshots import arguments_of_now, with_closure_of_now
from anydiff._wrappers.wrapped_function import WrappedFunction
from anydiff.errors import UnsupportedInputError

if (
    TYPE_CHECKING
):  # With defaults, a bare `DifferentiateWith` is a complete annotation. Python has them from 3.13.
    from typing_extensions import ParamSpec, TypeVar

    P = ParamSpec("P", default=...)
    R = TypeVar("R", default=Any)
else:
    from typing import ParamSpec, TypeVar

    P, R = ParamSpec("P"), TypeVar("R")
Rest = ParamSpec("Rest")


class WrapperCall(NamedTuple):
    """One call of a wrapper, less its arrays."""

    arguments: Arguments
    inputs: list[Spec]
    placement: Placement
    host: Framework | None
    guard: Guard
    used: Callable[[], None] | None
    holds_numpy: bool

    def routed(self, f: Callable[..., Any], backend: Backend) -> Traced | Evaluated:
        """`f` for `backend`. One that only evaluates it gives it NumPy's arrays if it takes them."""
        return routed(f, backend, self.placement, self.holds_numpy or not backend.exact)

    def now(self, f: Callable[..., Any]) -> Callable[..., Any]:
        """`f` as it is at this call, for running it later."""
        return with_closure_of_now(f) if self.host else f


class Wrapper(Frozen, Generic[P, R]):
    """A function with derivatives of its own, called as `g(x, *args, **kwargs)`."""

    def __init__(self, f: Callable[P, R], output_like: Any, backend: Backend | None = None) -> None:
        if not callable(f):
            raise UnsupportedInputError(
                f"Cannot wrap {a_type(f)}, which cannot be called.", "Pass the function first."
            )
        loaded_frameworks()
        functools.update_wrapper(self, f, updated=())
        self._f: Callable[..., Any] = f
        self._output_like, self._backend = output_like, backend

    def _title(self) -> str:
        raise NotImplementedError

    def _build(self, call: WrapperCall, arrays: Arrays) -> tuple[Rule, WrappedFunction]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{name_of(self._f)} wrapped in {self._title()}>"

    @overload
    def __get__(self, instance: None, cls: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: Wrapper[Concatenate[Any, Rest], R], instance: object, cls: type | None = None
    ) -> Callable[Rest, R]: ...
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
        if is_known_by_name(self):
            return self.__qualname__  # type: ignore[attr-defined]
        return self._rebuilt() or super().__reduce_ex__(protocol)

    def _rebuilt(self) -> tuple[Any, ...] | None:
        """The public call that makes it again, for pickles."""
        raise NotImplementedError

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = shielded(self._call)(args, kwargs)
        return result

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (leaf := stand_in((args, kwargs))) is not None:
            return leaf.__anydiff_call__(self, args, kwargs)
        self._note_use()
        guard = Guard(self._f, self._title, self._backend)
        with guard:
            if not args:
                raise UnsupportedInputError(
                    "`<f>` got no positional argument.", "Pass the differentiated one first."
                )
            arguments, arrays = read_arguments(args[0], args[1:], kwargs)
            guard.x, is_numpy = arguments.x, self._holds_numpy(arrays, (args, kwargs))
            guard.host = host = host_of(arrays)
            placement = _placement(arguments, arrays, host)
            if len(arrays) > 1:
                arguments, arrays = place(arguments, arrays, placement, placement.framework)
                if host:  # A derivative is taken later, when the caller may have refilled these.
                    arrays = [a.copy() if type(a) is np.ndarray else a for a in arrays]
            call = WrapperCall(
                arguments, list(map(spec_of, arrays)), placement, host, guard, self._counter(), is_numpy
            )
            rule, body = self._build(call, arrays)
            if self._output_like is not None and body.layout is None and any(map(is_abstract, arrays)):
                body.expect(
                    self._output_like(*args, **kwargs) if callable(self._output_like) else self._output_like
                )
            body.watches = [
                watch for kind in ([host] if host else loaded_frameworks()) if (watch := kind.watch())
            ]
            try:
                ys = apply(rule, arrays, placement.framework, placement.device)
                body.outputs()
                closed_over = body.closed_over
            finally:
                body.watches, body.closed_over = (), []
            if host and arguments.structures and not any(map(is_abstract, arrays)):
                body.restored = arguments_of_now(arguments)
            elif host and (found := shapes.current()[1]) is not None and not self._is_fixed(arguments):
                found[shapes.LATE] = None
            if closed_over:
                ys = self._guarded_against(ys, closed_over, call)
            assert body.layout is not None
            if body.numbers:
                ys = [_number(y) if i in body.numbers else y for i, y in enumerate(ys)]
            return body.layout.fill(ys)

    def _note_use(self) -> None:
        note_own_derivative()

    def _holds_numpy(self, arrays: Arrays, values: Any) -> bool:
        return holds_numpy(arrays, values)

    def _is_fixed(self, arguments: Arguments) -> bool:
        return is_frozen(self._f) and all(
            is_frozen(a) and not isinstance(a, (dict, list)) for a in arguments.statics()
        )

    def _counter(self) -> Callable[[], None] | None:
        if (usage := USAGE.get()) is None:
            return None
        name = name_of(self._f)
        usage.rules.setdefault(name, 0)
        return lambda: usage.rules.update({name: usage.rules[name] + 1})

    def _guarded_against(self, ys: Arrays, closed_over: Arrays, call: WrapperCall) -> Arrays:
        error, framework = blame.closure(), framework_of(closed_over[0])
        call.guard.mark(error)
        if any(map(framework.is_live, closed_over)):
            raise error
        return framework.tether(ys, closed_over, error) if call.placement.framework is framework else ys


def _placement(arguments: Arguments, arrays: Arrays, host: Framework | None) -> Placement:
    """Where `x` lives; but if it is not the host's, where the other arguments do."""
    placement = placement_of(arrays[: arguments.x.active])
    if host is None or placement.framework is host:
        return placement
    return placement_of([a for a in arrays if owner(a) is host])


def _number(a: Array) -> Any:
    value = to_numpy(a)
    return a if value is None or framework_of(a).is_live(a) else value.item()
