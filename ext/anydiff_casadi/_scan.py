"""Loops: the body is traced once, and CasADi copies it for each turn, folding what is constant in that turn."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import casadi as ca
import numpy as np

from anydiff.extend import Arrays, Spec, Turn
from anydiff_casadi._array import Source, SXArray, column_of, constant, operand, symbol, traced
from anydiff_casadi._shapes import concat, gathered, reshape
from anydiff_casadi._trace import Trace, join
from anydiff_casadi._transforms import STOP


def scan(turn: Turn, carried: Arrays, scanned: Arrays, fixed: Arrays, turns: int) -> tuple[Arrays, Arrays]:
    """For operands of which some are not known."""
    carried, scanned = [operand(a) for a in carried], [operand(a)[:turns] for a in scanned]
    fixed = [operand(a) if type(a) is SXArray else a for a in fixed]
    varying = [*{id(a): a for a in fixed if type(a) is SXArray and a.trace}.values()]
    outer = join([a.trace for a in (*carried, *scanned, *varying)])
    assert outer is not None
    scanned = [_with_opaque_zeros(a, outer) for a in scanned]
    is_differentiated = any(a.is_differentiated for a in (*carried, *scanned, *varying))
    with Trace() as body:
        states = [symbol(Source(body, is_differentiated), a) for a in carried]
        rows = [symbol(Source(body, a.is_differentiated), Spec(a.shape[1:], a.dtype.name)) for a in scanned]
        shared = {id(a): symbol(Source(body, a.is_differentiated), a) for a in varying}
        last, outputs = turn(states, rows, [shared.get(id(a), a) for a in fixed])
        last, outputs = [operand(a) for a in last], [operand(a) for a in outputs]
    if body.callbacks:
        outer.callbacks.append(body.callbacks)
    inputs = [column_of(arrays) for arrays in (states, rows, [*shared.values()])]
    step = ca.Function("turn", inputs, [column_of(last), column_of(outputs)], {"cse": True})
    outer.spend(turns * step.n_instructions())
    table = concat([np.zeros((turns, 0)), *[reshape(a, (turns, a.size // turns)) for a in scanned]], axis=1)
    arguments = (
        column_of(carried),
        table.sx.reshape((table.shape[1], turns)),
        ca.repmat(column_of(varying), 1, turns),
    )
    histories, stacked = step.mapaccum(turns).call(arguments, True, False)
    source = Source(outer, is_differentiated)
    return _split(ca.vec(histories[:, -1]), carried, (), source), _split(
        ca.vec(stacked), outputs, (turns,), source
    )


def _with_opaque_zeros(a: SXArray, trace: Trace) -> SXArray:
    """CasADi would fold any quotient by a zero among the data to plus infinity."""
    if a.trace or a.dtype.kind != "f" or a.value.all():
        return a
    column = ca.if_else(constant(a.value == 0).sx, STOP(ca.SX(0)), a.sx)
    return SXArray(a.shape, a.dtype, None, trace, column)


def _split(sx: Any, like: Sequence[SXArray], lead: tuple[int, ...], source: Source) -> list[SXArray]:
    """From rows that each hold arrays `like` these, end to end."""
    edges = [0, *itertools.accumulate(a.size for a in like)]
    sx = ca.densify(sx)
    positions = np.arange(sx.nnz()).reshape(*lead, edges[-1])
    return [
        traced((*lead, *a.shape), a.dtype, None, gathered(sx, positions[..., start:stop]), source)
        for a, (start, stop) in zip(like, itertools.pairwise(edges), strict=True)
    ]
