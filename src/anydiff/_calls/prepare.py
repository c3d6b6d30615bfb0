"""`Prepared`, through which every call of an operator goes, and `prepare`, which keeps one."""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable, Hashable
from typing import Any

from anydiff._calls import doubts
from anydiff._calls.operation import MAX_PLANS, Inputs, Keywords, Operation, operation_for
from anydiff._calls.operator import Operator, operator_of
from anydiff._calls.signatures import MISS, InputType, Shortcut, check_input_type, input_type, unchecked
from anydiff._protocol import registry
from anydiff._protocol.arrays import Flat
from anydiff._protocol.names import public
from anydiff._protocol.registry import BackendSpec
from anydiff._running import blame
from anydiff._values.arguments import stand_in
from anydiff._values.describe import a_type, name_of
from anydiff._values.frozen import Frozen
from anydiff._values.layout import Layout, read_input
from anydiff.errors import BackendUnavailableError, UnsupportedInputError

_NO_POINT: Any = object()


@public
class Prepared(Frozen):
    """What `prepare` returns. Call it with what follows the backend: `(x, [seed,] *args, kwargs=None)`.

    Keywords given to `prepare` apply to every call that gives none. It is safe to share between threads.
    """

    def __init__(self, operation: Operation, kwargs: Keywords = None) -> None:
        self._operation, self._kwargs = operation, kwargs
        self._expected: InputType | None = None
        """The one type of `x` that it takes, if it was prepared at a point."""
        self._x: Layout | None = None
        self._by_input: dict[Hashable, Operation] = {}
        self._shortcut: Shortcut | None = None

    def __call__(self, x: Any, /, *args: Any, kwargs: Keywords = None) -> Any:
        try:
            if self._shortcut and kwargs is None and (result := self._shortcut(x, args)) is not MISS:
                return result
            return registry.shielded(self._call)(x, args, self._kwargs if kwargs is None else kwargs)
        except Exception as error:
            if self._shortcut and isinstance(error, BackendUnavailableError):
                self._shortcut = None  # A fork has taken its backend away, and `Auto` may have another.
                return self(x, *args, kwargs=kwargs)
            failure = blame.for_user(error, self._operation.f, self._operation.backend, self._x)
        try:
            raise failure
        finally:
            del failure  # Its traceback holds this frame.

    def _call(self, x: Any, args: Any, kwargs: Keywords) -> Any:
        inputs = Inputs(x, args, kwargs)
        if (leaf := stand_in(inputs)) is not None:
            return leaf.__anydiff_call__(self._call, inputs, {})
        operation = self._operation_for(read_input(x)[0])
        was_watched = operation.singular
        result = operation(inputs)
        if not self._kwargs:
            self._shortcut = operation.shortcut
            if operation.shortcut and operation.singular:
                self._shortcut = functools.partial(_watching, operation, operation.shortcut)
        return _finite(operation, result, inputs) if was_watched else result

    def _operation_for(self, x: Layout) -> Operation:
        """A backend made of others settles things for one type of `x`, so each type has an operation."""
        last = self._x
        if last and (x.specs, x.derivative, x.slots) == (last.specs, last.derivative, last.slots):
            return self._by_input[last.specs]
        if self._expected:
            check_input_type(self._expected, x)
        if x.specs not in self._by_input:
            operation = self._operation
            is_other = self._by_input and not self._expected
            self._by_input[x.specs] = operation.like(checks=operation.checks) if is_other else operation
            if len(self._by_input) > MAX_PLANS:
                del self._by_input[next(iter(self._by_input))]
        self._x, self._operation = x, self._by_input[x.specs]
        return self._operation

    def __getattr__(self, name: str) -> Any:
        """What the backend adds, such as the `pattern` of a sparse operator."""
        if name in getattr(vars(self).get("_operation"), "public", ()):
            return getattr(self._operation, name)
        raise AttributeError(f"'Prepared' object has no attribute {name!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        operation = self._operation
        rebuild = functools.partial(prepare, has_aux=operation.has_aux, kwargs=self._kwargs)
        if operation.operator.batched:
            rebuild = functools.partial(rebuild, batched=True)
        op = pkgutil.resolve_name(f"anydiff:{operation.operator.name}")
        return rebuild, (op, operation.f, operation.backend), {"_expected": self._expected}

    def __repr__(self) -> str:
        operation, report = self._operation, self._operation.report
        backend = (
            operation.backend
            if report.backend == operation.backend
            else f"{report.backend}, through {operation.backend},"
        )
        state = "not run yet" if self._x is None else "compiled" if report.compiled else "not compiled"
        x = self._expected[1] if self._expected else "any x"
        name = "batched " * operation.operator.batched + operation.operator.name
        return f"<Prepared {name} of {name_of(operation.f)} by {backend} for {x}, {state}>"


def compiled_call(prepared: Prepared, x: Any, *args: Any) -> Flat | None:
    """The compiled code for calls with just this signature, which it does not check again."""
    shortcut = prepared._shortcut
    if not (shortcut and unchecked(shortcut) and prepared._operation.report.compiled):
        return None
    return None if shortcut(x, args) is MISS else unchecked(shortcut)


def _watching(operation: Operation, shortcut: Shortcut, x: Any, args: Any) -> Any:
    result = shortcut(x, args)
    if result is MISS or not operation.singular or doubts.is_finite(result):
        return result
    return _finite(operation, result, Inputs(x, args, None))


def _finite(operation: Operation, result: Any, inputs: Inputs) -> Any:
    """`result`, from a later call of a function that has singular steps, with a warning if one was met."""
    if operation.singular and (warning := operation.as_call(inputs).not_finite(result, operation.singular)):
        return Operation.distrust(operation, result, warning, inputs)
    return result


def operation_of(
    op: Callable[..., Any] | Operator,
    f: Callable[..., Any],
    backend: BackendSpec,
    has_aux: bool = False,
    batched: bool = False,
    **options: Any,
) -> Operation:
    """Check what every entry point is given."""
    operator = op if isinstance(op, Operator) else operator_of(op, batched)
    if not callable(f):
        raise UnsupportedInputError(
            f"The function is {a_type(f)}, which cannot be called.", "The order is `op(f, backend, x, ...)`."
        )
    return operation_for(operator, f, registry.backend(backend), has_aux=has_aux, **options)


@public
def prepare(
    op: Callable[..., Any],
    f: Callable[..., Any],
    backend: BackendSpec,
    x: Any = _NO_POINT,
    /,
    *args: Any,
    has_aux: bool = False,
    kwargs: Keywords = None,
    batched: bool = False,
) -> Prepared:
    """Run `op` once, compiling it where the backend can, and return it ready for more values like `x`.

    With no `x`, it prepares itself for each signature that it meets.

    >>> import anydiff as ad, numpy as np
    >>> grad = ad.prepare(ad.gradient, lambda x, a: a * (x**2).sum(), ad.Jax(), np.zeros(2), 1.0)
    >>> grad(np.array([1.0, 2.0]), 3.0)
    array([ 6., 12.])
    """
    prepared = Prepared(operation_of(op, f, backend, has_aux, batched, prepared=True), kwargs)
    if x is not _NO_POINT:
        prepared(x, *args)
        prepared._expected = prepared._x and input_type(prepared._x)
    return prepared
