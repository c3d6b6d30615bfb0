"""`DifferentiateWith`: a function whose derivatives come from a backend of its own."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from anydiff._protocol import registry
from anydiff._protocol.backend import Backend
from anydiff._protocol.framework import NUMPY, Array, Arrays
from anydiff._protocol.registry import BackendSpec, framework_for
from anydiff._running.route import runnable
from anydiff._values import tree
from anydiff._values.arrays import spec_of
from anydiff._values.coordinates import Coordinates
from anydiff._values.layout import Layout, flatten_around_arrays, read_output, take_out
from anydiff._values.leaves import as_array, as_constant, is_scalar_list
from anydiff._wrappers.backend_rule import BackendRule
from anydiff._wrappers.body import Body
from anydiff._wrappers.rule import Rule
from anydiff._wrappers.wrapper import Call, Wrapper

_MAX_COMPILED = 64


class DifferentiateWith(Wrapper):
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

    def __init__(self, f: Callable[..., Any], backend: BackendSpec, *, output_like: Any = None) -> None:
        self._inner = registry.backend(backend)
        self._compiled: dict[Hashable, tuple[Rule, Body]] = {}
        super().__init__(f, output_like, self._inner)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_compiled": {}}

    def _title(self) -> str:
        return f"DifferentiateWith({self._inner})"

    def _build(self, call: Call, arrays: Arrays) -> tuple[Rule, Body]:
        inner = self._inner._choose(self._f, call.arguments, arrays)
        if inner.first_order().compiles() != "always":
            return self._new(inner, call, False)
        key = (self._f, call.arguments.key(arrays), call.placement.real)
        if call.used or (known := self._compiled.get(key)) is None:
            known = self._new(inner, call, True)
            if not call.used:
                if len(self._compiled) >= _MAX_COMPILED:
                    self._compiled.clear()
                self._compiled[key] = known
        return known

    def _new(self, backend: Backend, call: Call, compiles: bool) -> tuple[Rule, Body]:
        backend = backend.bind(Coordinates(call.arguments.x))
        inner = backend.first_order()
        framework = framework_for(inner)
        function = runnable(
            self._f if compiles else call.now(self._f), inner, NUMPY, call.placement.x64, None
        )
        body = self._body(
            Body(self._f, function, framework, call.arguments, call.inputs, call.placement.real)
        )
        body.tracers = [kind for kind in dict.fromkeys((framework, call.host)) if kind]
        rule = BackendRule(body, backend, call.inputs, body.outputs, call.guard, compiles=compiles)
        rule.used = call.used
        return rule, body

    def _body(self, body: Body) -> Body:
        return body


class Guest(DifferentiateWith):
    """The function of an operator whose arguments are traced by another framework than its backend's."""

    def __init__(self, f: Callable[..., Any], backend: Backend, has_aux: bool, scalar: bool) -> None:
        super().__init__(f, backend)
        self._has_aux, self._scalar = has_aux, scalar

    def _counter(self) -> None:
        return None

    def _body(self, body: Body) -> Body:
        if self._has_aux:
            body.read = _read_with_aux
        elif self._scalar:
            body.read, body.fallback = _read_number, 0.0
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
