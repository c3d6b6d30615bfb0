"""`DifferentiateWith`: a function whose derivatives come from a backend of its own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

from anydiff._protocol import registry
from anydiff._protocol.arrays import Array, Arrays
from anydiff._protocol.backend import Backend
from anydiff._protocol.names import public
from anydiff._protocol.registry import BackendSpec, framework_for
from anydiff._protocol.rule import Rule
from anydiff._values import tree
from anydiff._values.arrays import spec_of
from anydiff._values.coordinates import TreeCoordinates
from anydiff._values.layout import Layout, flatten_around_arrays, read_output, take_out
from anydiff._values.leaves import as_array, as_constant, is_scalar_list
from anydiff._wrappers.backend_rule import BackendRule, Refine
from anydiff._wrappers.wrapped_function import WrappedFunction
from anydiff._wrappers.wrapper import P, R, Wrapper, WrapperCall

_MAX_COMPILED = 64


class Chooser(Backend):
    """A backend that has another one differentiate a wrapped function."""

    def choose(self, f: Callable[..., Any], call: WrapperCall, arrays: Arrays) -> Backend:
        raise NotImplementedError

    def refiner(self, inner: Backend, call: WrapperCall) -> Refine | None:
        """What it adds to the derivative by `inner`, which is its choice."""
        return None


def chosen(backend: Backend, f: Callable[..., Any], call: WrapperCall, arrays: Arrays) -> Backend:
    return backend.choose(f, call, arrays) if isinstance(backend, Chooser) else backend


@public
class DifferentiateWith(Wrapper[P, R]):
    """`f`, with derivatives that any host gets from `backend`.

    Call it as `g(x, *args, **kwargs)`. `f` gets the arrays of `backend`, at the caller's precision, and its
    result is converted back. A traced value in any argument is differentiated.

    Args:
        f: The function to wrap.
        backend: The backend, or spec, that differentiates it.
        output_like: An example of the output, or a function from the arguments to one. It is needed only
            under `jax.jit`, for a function that cannot be evaluated abstractly.

    >>> import anydiff as ad, torch
    >>> g = ad.DifferentiateWith(torch.sin, ad.Torch())
    >>> float(ad.derivative(lambda t: 2 * g(t), ad.Jax(), 0.0))
    2.0
    """

    def __init__(self, f: Callable[P, R], backend: BackendSpec, *, output_like: Any = None) -> None:
        self._inner = registry.backend(backend)
        self._compiled: dict[Hashable, tuple[Rule, WrappedFunction]] = {}
        super().__init__(f, output_like, self._inner)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_compiled": {}}

    def _rebuilt(self) -> tuple[Any, ...] | None:
        rebuild = functools.partial(DifferentiateWith, output_like=self._output_like)
        return (rebuild, (self._f, self._inner)) if type(self) is DifferentiateWith else None

    def _title(self) -> str:
        return f"DifferentiateWith({self._inner})"

    def _build(self, call: WrapperCall, arrays: Arrays) -> tuple[Rule, WrappedFunction]:
        inner = chosen(self._inner, self._f, call, arrays)
        if inner.first_order().compiles() != "always":
            return self._new(inner, call, False)
        key = (self._f, call.arguments.key(arrays), call.placement.real, call.holds_numpy)
        if call.used or (known := self._compiled.get(key)) is None:
            known = self._new(inner, call, True)
            if not call.used:
                if len(self._compiled) >= _MAX_COMPILED:
                    self._compiled.clear()
                self._compiled[key] = known
        return known

    def _new(self, backend: Backend, call: WrapperCall, compiles: bool) -> tuple[Rule, WrappedFunction]:
        backend = backend.bind(TreeCoordinates(call.arguments.x))
        inner = backend.first_order()
        framework = framework_for(inner)
        function = call.routed(self._f if compiles else call.now(self._f), inner)
        body = self._body(WrappedFunction(function, call.arguments, call.inputs, call.placement.real))
        body.tracers = [kind for kind in dict.fromkeys((framework, call.host)) if kind]
        rule = BackendRule(body.on_all, backend, call.inputs, body.outputs, call.guard, compiles=compiles)
        rule.used = call.used
        if isinstance(self._inner, Chooser):
            rule.refine = self._inner.refiner(inner, call)
        return rule, body

    def _body(self, body: WrappedFunction) -> WrappedFunction:
        return body


class Guest(DifferentiateWith):
    """The function of an operator whose arguments are traced by another framework than its backend's."""

    def __init__(
        self, f: Callable[..., Any], backend: Backend, has_aux: bool, scalar: bool, holds_numpy: bool
    ) -> None:
        super().__init__(f, backend)
        self._has_aux, self._scalar, self._is_numpy = has_aux, scalar, holds_numpy

    def _note_use(self) -> None:
        """It stands for no rule of the user's."""

    def _holds_numpy(self, arrays: Arrays, values: Any) -> bool:
        return self._is_numpy

    def _counter(self) -> None:
        return None

    def _body(self, body: WrappedFunction) -> WrappedFunction:
        if self._has_aux:
            body.read_layout = _read_with_aux
        elif self._scalar:
            body.read_layout, body.fallback = _read_number, 0.0
        return body


def _read_number(y: Any) -> tuple[Layout, list[Array]]:
    """An output of size 1 is made a scalar, so that its shape is known before it is run."""
    layout, ys = read_output(y, scalars=True)
    if layout.structure is None and layout.specs[0].size == 1 and layout.specs[0].shape:
        return read_output(ys[0].reshape(()))
    return layout, ys


def _read_with_aux(result: Any) -> tuple[Layout, list[Array]]:
    """Like `read_output` for `(y, aux)`, where `aux` may hold anything."""
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        return read_output(result, scalars=True)
    read_output(result[0])
    (first, y), (second, aux) = tree.flatten(result[0], is_scalar_list), flatten_around_arrays(result[1])
    found = [*(None if leaf is None else as_array(leaf) for leaf in first), *map(as_constant, second)]
    arrays = {slot: a for slot, a in enumerate(found) if a is not None}
    floats = {slot: a for slot, a in arrays.items() if spec_of(a).is_inexact}
    others = {slot: a for slot, a in arrays.items() if slot not in floats}
    return take_out((tree.join_sequence, tuple, range(2), (y, aux)), [*first, *second], floats, others)
