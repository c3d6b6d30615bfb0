"""Running one of the sparse kernels through the core, and reading what it returns."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from anydiff._calls.plan import Plan
from anydiff._calls.request import Executor, Operator, Request
from anydiff._calls.signatures import Plans
from anydiff._composite.sparse.kernels import Form
from anydiff._protocol.framework import Array
from anydiff._values.arrays import framework_of, to_numpy
from anydiff.errors import UntraceableError


class Inputs(NamedTuple):
    x: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any] | None


class Outcome(NamedTuple):
    """What a kernel returned."""

    form: Form
    arrays: list[Array]
    values: tuple[Any, ...]
    """The value, and for a Hessian the gradient."""
    aux: Any


class FormChanged(Exception):
    """Other arguments gave the output another size or dtype."""


def executor_for(request: Request, kernel: Any, *, seeded: bool, quiet: bool) -> Executor:
    """What runs `kernel` in the place of the operator of `request`."""
    name, order = request.operator.name, request.operator.order
    operator = Operator(name, kernel, tuple(range(order + 1)), seeded, order, request.operator.scalar)
    request = dataclasses.replace(request, operator=operator, quiet=request.quiet or quiet)
    return request.backend._delegate(request) or (
        Plans(request) if request.prepared else _Uncompiled(request)
    )


class _Uncompiled:
    """For the many runs of one call that is not prepared. Only the first finds out how to run `f`."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._plans: dict[Hashable, Plan] = {}

    def __call__(self, x: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> Any:
        arguments, arrays = self._request.read(x, args, kwargs)
        key = tuple(map(type, arrays))
        if key not in self._plans:
            self._plans[key] = Plan(self._request, arguments, arrays)
        return self._plans[key].run(arguments, arrays)


def read_outcome(result: Any, has_aux: bool) -> Outcome:
    (*values, (form, *arrays)), aux = result if has_aux else (result, None)
    return Outcome(form, list(map(_plain, arrays)), tuple(values), aux)


def _plain(a: Array) -> Array:
    if type(a) is np.ndarray:
        return a
    refuse_transformed([a])
    return np.array(to_numpy(a))


def refuse_transformed(arrays: Sequence[Array]) -> None:
    if any(framework_of(a).is_live(a) for a in arrays):
        raise UntraceableError(
            "The sparse derivative of `<f>` is a SciPy matrix, which cannot be traced or differentiated.",
            "Inside another operator, or under `jax.jit` and the like, use the backend without `Sparse`.",
        )
