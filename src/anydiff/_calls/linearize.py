"""`linearize`: one run of a function, for many products at one point."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._calls.operation import Keywords
from anydiff._calls.operator import LINEARIZE
from anydiff._calls.prepare import Prepared, operation_of
from anydiff._calls.stored import StoredDerivative
from anydiff._kernels import maps
from anydiff._protocol.framework import NUMPY
from anydiff._protocol.names import public
from anydiff._protocol.registry import BackendSpec, shielded
from anydiff._protocol.retries import outcome
from anydiff._running import blame
from anydiff._values import tree
from anydiff._values.arguments import stand_in
from anydiff._values.arrays import owner
from anydiff._values.describe import name_of
from anydiff._wrappers.custom_rule import custom_rule


@public
@dataclasses.dataclass(frozen=True, eq=False)  # A tree, so that the NumPy front end finds its arrays.
class Linearization:
    """What `linearize` returns.

    Attributes:
        value: `y`.
        aux: What `f` returned beside `y`, or `None` without `has_aux`.
    """

    value: Any
    aux: Any
    _stored: StoredDerivative

    def pushforward(self, dx: Any, /, *, batched: bool = False) -> Any:
        """`dy`, as `anydiff.pushforward` gives it."""
        return product(self._stored, "pushforward", dx, batched)

    def pullback(self, dy: Any, /, *, batched: bool = False) -> Any:
        """`dx`, as `anydiff.pullback` gives it."""
        return product(self._stored, "pullback", dy, batched)

    def __repr__(self) -> str:
        f, backend = self._stored.f, self._stored.plan.backend
        return f"<Linearization of {name_of(f.function.f)} by {backend}, from {f.arguments.x} to {f.y}>"


@public
def linearize(
    f: Callable[..., Any],
    backend: BackendSpec,
    x: Any,
    /,
    *args: Any,
    has_aux: bool = False,
    kwargs: Keywords = None,
) -> Linearization:
    """Run `f` at `x` and keep its derivative there, for any number of pushforwards and pullbacks.

    It keeps copies of the arrays in `x` and `args`, so those may be changed afterwards.

    >>> import anydiff as ad, numpy as np
    >>> at = ad.linearize(lambda x: x[1:] * x[:-1], ad.Torch(), np.array([1.0, 2.0, 3.0]))
    >>> at.value, at.pullback(np.array([1.0, 0.0]))
    (array([2., 6.]), array([2., 1., 0.]))
    >>> at.pushforward(np.eye(3), batched=True).T
    array([[2., 1., 0.],
           [0., 3., 2.]])
    """
    result = Prepared(operation_of(LINEARIZE, f, backend, has_aux), kwargs)(x, *args)
    (value, stored), aux = result if has_aux else (result, None)
    return Linearization(value, aux, stored)


def product(stored: StoredDerivative, kind: str, seed: Any, batched: bool) -> Any:
    """What the operator `kind` gives for `seed`, with that operator's errors."""
    result = outcome(shielded(_product), stored, kind, seed, batched)
    if not isinstance(result, Exception):
        return result
    raise blame.for_user(result, stored.f.function.f, stored.plan.backend, stored.f.arguments.x)


def _product(stored: StoredDerivative, kind: str, seed: Any, batched: bool) -> Any:
    if not batched and (shortcut := stored.shortcuts.get(kind)) and (result := shortcut(seed)) is not None:
        return result
    if owner(seed) in (NUMPY, stored.plan.target):
        return stored.product(kind, seed, batched)
    if (leaf := stand_in(seed)) is not None:
        return leaf.__anydiff_call__(_product, (stored, kind, seed, batched), {})
    if any(_needs_host(stored, leaf) for leaf in tree.parts(seed)[0]):
        return _as_rule(stored, kind, seed, batched)
    return stored.product(kind, seed, batched)


def _needs_host(stored: StoredDerivative, leaf: Any) -> bool:
    """Whether another framework than the backend's wants the derivative of the product in this part of a seed."""
    framework, plan = owner(leaf), stored.plan
    if framework is None or framework is plan.target or not framework.is_traced(leaf):
        return False
    return framework is plan.placement.framework or framework.is_live(leaf)


def _as_rule(stored: StoredDerivative, kind: str, seed: Any, batched: bool) -> Any:
    """A product is linear in its seed, so it is its own pushforward, and its pullback is the other product."""
    f, adjoint = stored.f, "pullback" if kind == "pushforward" else "pushforward"
    source, target = (f.arguments.x, f.y) if kind == "pushforward" else (f.y, f.arguments.x)
    seeds, count = maps.read_seed(kind, f, f.arguments.x, seed, batched)
    lead = () if count is None else (count,)
    example = target.tangent([np.zeros((*lead, *spec.shape), spec.dtype) for spec in target.specs])
    apply, transpose = (functools.partial(product, stored, each, batched=batched) for each in (kind, adjoint))
    rule = custom_rule(apply, output_like=example)
    rule.def_pushforward(lambda x, y, dx: apply(dx))
    rule.def_pullback(lambda x, y, dy: transpose(dy))
    return rule(source.tangent(seeds))
