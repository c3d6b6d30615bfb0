"""A recorded loop as a `scan`, checkpointed if a pullback could not keep what its turns compute."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from anydiff.extend import Arrays, Turn

_MOST_BYTES = 256 << 20


def scan(turn: Turn, carried: Arrays, scanned: Arrays, fixed: Arrays, turns: int) -> tuple[Arrays, Arrays]:
    # Under `jit` the turn is traced once, however often it is looked at.
    jitted = jax.jit(lambda *arrays: tuple(map(list, turn(*arrays))), inline=True)
    carried, scanned = [jnp.asarray(a, a.dtype) for a in carried], list(scanned)

    def body(carried: Arrays, row: Arrays) -> Any:
        return jitted(carried, row, list(fixed))

    rows = [jax.ShapeDtypeStruct(a.shape[1:], a.dtype) for a in scanned]
    if turns * _bytes(jitted.trace(carried, rows, list(fixed)).jaxpr) <= _MOST_BYTES:
        return lax.scan(body, carried, scanned, turns)
    # Only the state is kept for each turn, and the rest is computed again.
    body = jax.checkpoint(body, prevent_cse=False)
    if turns * sum(a.size * a.dtype.itemsize for a in carried) <= _MOST_BYTES:
        return lax.scan(body, carried, scanned, turns)
    return _in_stretches(body, carried, scanned, turns)


def _bytes(jaxpr: Any) -> int:
    """Of all that a program computes."""
    total = 0
    for eqn in jaxpr.eqns:
        total += sum(v.aval.size * v.aval.dtype.itemsize for v in eqn.outvars)
        if eqn.primitive is lax.scan_p:
            total += eqn.params["length"] * _bytes(eqn.params["jaxpr"])
    return total


def _in_stretches(
    body: Callable[..., Any], carried: Arrays, scanned: Arrays, turns: int
) -> tuple[Arrays, Arrays]:
    """The state is kept once for each stretch of √turns, and within one stretch at a time."""
    length = math.isqrt(turns)
    count = turns // length
    whole = count * length
    stretch = jax.checkpoint(lambda carried, rows: lax.scan(body, carried, rows, length), prevent_cse=False)
    carried, outputs = lax.scan(
        stretch, carried, [a[:whole].reshape(count, length, *a.shape[1:]) for a in scanned], count
    )
    outputs = [a.reshape(whole, *a.shape[2:]) for a in outputs]
    if whole == turns:
        return carried, outputs
    carried, rest = lax.scan(body, carried, [a[whole:] for a in scanned], turns - whole)
    return carried, [jnp.concatenate(pair) for pair in zip(outputs, rest, strict=True)]
