"""Comparing the equations of a jaxpr by the values that they compute."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend import core

from anydiff_jax._internals import CUSTOM_CALLS, CUSTOM_RULES


def weight(eqn: Any) -> int:
    """How many equations it stands for, with those inside it."""
    return 1 + sum(weight(inner) for jaxpr in core.jaxprs_in_params(eqn.params) for inner in jaxpr.eqns)


def constant(literal: Any) -> np.ndarray:
    return np.asarray(literal.val, literal.aval.dtype)


def name(atom: Any) -> Hashable:
    """Equal for two operands with one value. Bytes tell -0.0 from 0.0, and find NaN equal to itself."""
    return (atom.aval, constant(atom).tobytes()) if isinstance(atom, core.Literal) else atom


def corner(eqn: Any) -> tuple[int, ...] | None:
    """Where `a[i]`, or its transpose, reads or writes. That may change from turn to turn."""
    primitive, params = eqn.primitive.name, eqn.params
    if primitive == "slice" and set(params["strides"] or ()) <= {1}:
        return tuple(params["start_indices"])
    if primitive == "pad" and all(
        min(low, high) >= 0 and not gap for low, high, gap in params["padding_config"]
    ):
        return tuple(low for low, _, _ in params["padding_config"])
    return None


def kind(eqn: Any) -> Hashable:
    """Equal for two equations of which one can stand for the other in a loop, given its operands and corner."""
    avals = _avals(eqn)
    if eqn.effects or any(type(a) is not ShapedArray or a.dtype == jax.dtypes.float0 for a in avals):
        return object()
    found = eqn.primitive, eqn.ctx, avals, _parameters(eqn) if corner(eqn) is None else None
    try:
        hash(found)
    except TypeError:
        return object()
    return found


def _avals(eqn: Any) -> tuple[Any, ...]:
    return tuple([v.aval for v in (*eqn.invars, *eqn.outvars)])


def _parameters(eqn: Any) -> Hashable:
    ignored = CUSTOM_RULES if eqn.primitive.name in CUSTOM_CALLS else ()
    return tuple([(key, _by_value(value)) for key, value in eqn.params.items() if key not in ignored])


def _by_value(value: Any) -> Any:
    """A `cond` or a `scan` in a loop is traced anew in each turn, and jaxprs compare by identity."""
    if type(value) is tuple:
        return tuple(map(_by_value, value))
    if not hasattr(value, "eqns"):
        return value
    # Newer versions of JAX have one class for open and closed jaxprs, whose `jaxpr` is itself.
    return tuple(map(id, getattr(value, "consts", ()))), _structure(getattr(value, "jaxpr", value))


def _structure(jaxpr: Any) -> Hashable:
    inputs = (*jaxpr.constvars, *jaxpr.invars)
    numbers = {v: i for i, v in enumerate((*inputs, *(v for eqn in jaxpr.eqns for v in eqn.outvars)))}

    def wiring(atoms: Any) -> Hashable:
        return tuple([name(v) if isinstance(v, core.Literal) else numbers[v] for v in atoms])

    steps = [
        (eqn.primitive, eqn.ctx, _avals(eqn), _parameters(eqn), wiring(eqn.invars)) for eqn in jaxpr.eqns
    ]
    return tuple([v.aval for v in inputs]), tuple(steps), wiring(jaxpr.outvars)
