"""Compiling a long Python loop as a `scan`.

Portable code has no `scan`, and XLA takes minutes over a loop of a thousand unrolled turns. The loops are rolled
after differentiation, so this is only a rewrite of one jaxpr into another that computes the same.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import eval_jaxpr
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Literal

from anydiff.extend import Array, Arrays, errors
from anydiff_jax._equations import constant, corner, name, weight
from anydiff_jax._host import config
from anydiff_jax._internals import can_rebind, dce_jaxpr, rebind
from anydiff_jax._loops import LONGEST_LAG, SHORT_PROGRAM, Loop, Program, Source

_LONGEST = 20_000
"""XLA takes minutes over more equations."""


def rolled(f: Callable[..., Any], insists: bool = True) -> Callable[..., Any]:
    """`f`, from arrays to a tuple of arrays, for `jax.jit` to trace. Unless it `insists`, a long one is refused."""

    def run(*arrays: Array) -> Any:
        if config.jax_disable_jit or not can_rebind:
            return f(*arrays)
        closed = jax.make_jaxpr(f)(*arrays)
        jaxpr = closed.jaxpr
        if sum(map(weight, jaxpr.eqns)) >= SHORT_PROGRAM and _has_current_precision(jaxpr):
            jaxpr = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)[0]
            program = Program(jaxpr.eqns)
            loops = program.loops(len(jaxpr.outvars))
            length = len(jaxpr.eqns) - sum(loop.period * (loop.turns - 1) for loop in loops)
            if length > _LONGEST and not insists:
                raise errors.TooLargeError(
                    f"XLA would take minutes over its {length:,} operations, which form no regular loop.",
                    "Write the loop with `jax.lax.scan`.",
                )
            if loops:
                return _with_scans(jaxpr, program, loops)(*closed.consts, *arrays)
        return tuple(eval_jaxpr(closed.jaxpr, closed.consts, *arrays))

    return run


def _has_current_precision(jaxpr: Any) -> bool:
    """If `f` turns on `enable_x64` for a part of itself, the new equations would round that part's values."""
    atoms = (v for eqn in jaxpr.eqns for v in (*eqn.invars, *eqn.outvars))
    dtypes = {getattr(v.aval, "dtype", None) for v in atoms}
    return all(jax.dtypes.canonicalize_dtype(d) == d for d in dtypes if isinstance(d, np.dtype))


def _with_scans(jaxpr: Any, program: Program, loops: Sequence[Loop]) -> Callable[..., Any]:
    """An enclosing derivative is taken of `jaxpr` itself: the scans have lost its custom rules and symbolic zeros."""
    run = jax.custom_jvp(lambda *inputs: _Replay(jaxpr, program, inputs).results(loops))

    def pushforward(inputs: Arrays, tangents: Arrays) -> Any:
        moving = [i for i, tangent in enumerate(tangents) if type(tangent) is not SymbolicZero]

        def unrolled(*own: Array) -> tuple[Array, ...]:
            given = dict(zip(moving, own, strict=True))
            values, count = [given.get(i, a) for i, a in enumerate(inputs)], len(jaxpr.constvars)
            return tuple(eval_jaxpr(jaxpr, values[:count], *values[count:]))

        return jax.jvp(unrolled, [inputs[i] for i in moving], [tangents[i] for i in moving])

    run.defjvp(pushforward, symbolic_zeros=True)
    return run


class _Row(NamedTuple):
    """`array[place]`, which is not taken out unless a single equation needs it."""

    array: Array
    place: int


def _array(value: Any) -> Array:
    return lax.index_in_dim(value.array, value.place, keepdims=False) if type(value) is _Row else value


def _stacked(values: Sequence[Any]) -> Array:
    """`values` along a new first axis, with the rows of one array taken together."""
    parts = []
    for whole, group in itertools.groupby(values, lambda v: id(v.array) if type(v) is _Row else None):
        own = list(group)
        parts.append(jnp.stack(own) if whole is None else own[0].array[np.array([v.place for v in own])])
    return jnp.concatenate(parts)


def _apply_at(eqn: Any, operands: Arrays, place: Array) -> Arrays:
    """`rebind` for a slice or a pad whose corner is `place`."""
    aval = eqn.outvars[0].aval
    if eqn.primitive.name == "slice":
        return [lax.dynamic_slice(operands[0], list(place), aval.shape, allow_negative_indices=False)]
    blank = lax.broadcast(operands[1], aval.shape)
    return [lax.dynamic_update_slice(blank, operands[0], list(place), allow_negative_indices=False)]


class _Replay:
    """Binds a jaxpr's equations anew, each loop among them as one `scan`."""

    def __init__(self, jaxpr: Any, program: Program, inputs: Arrays) -> None:
        self.eqns, self._outvars, self.program = jaxpr.eqns, jaxpr.outvars, program
        self.values: dict[Any, Any] = dict(zip((*jaxpr.constvars, *jaxpr.invars), inputs, strict=True))
        self.last_use = {
            v: position
            for position, atoms in enumerate([*(eqn.invars for eqn in self.eqns), self._outvars])
            for v in atoms
            if not isinstance(v, Literal)
        }

    def read(self, v: Any) -> Any:
        return constant(v) if isinstance(v, Literal) else self.values[v]

    def results(self, loops: Sequence[Loop]) -> tuple[Array, ...]:
        done = 0
        for loop in loops:
            self._bind(self.eqns[done : loop.start])
            _Scan(self, loop).bind()
            done = loop.stop
        self._bind(self.eqns[done:])
        return tuple([_array(self.read(v)) for v in self._outvars])

    def _bind(self, eqns: Sequence[Any]) -> None:
        for eqn in eqns:
            operands, by_rows = list(map(self.read, eqn.invars)), eqn.params.get("axis") == 0
            if eqn.primitive.name == "unstack" and by_rows:
                whole = _array(operands[0])
                results: Arrays = [_Row(whole, place) for place in range(len(eqn.outvars))]
            elif eqn.primitive.name == "stack" and by_rows:
                results = [_stacked(operands)]
            else:
                results = rebind(eqn, list(map(_array, operands)))
            self.values.update(zip(eqn.outvars, results, strict=True))


class _Turn(NamedTuple):
    """What one turn of a scan can read."""

    carried: dict[int, list[Array]]
    scanned: Arrays
    made: dict[Source, Array]


_Reader = Callable[[_Turn], Array]


class _Scan:
    """One loop. Within it, a `Source` counts from the start of a turn."""

    def __init__(self, replay: _Replay, loop: Loop) -> None:
        self._replay, self._loop = replay, loop
        self._scanned: list[Array] = []
        self._carries: list[tuple[Source, list[Array]]] = []
        """Each holds what its source gave in the last few turns, oldest first; here, before the first turn."""
        self._readers: dict[Hashable, _Reader] = {}

    def _copies(self, offset: int) -> Sequence[Any]:
        """One equation of the loop in each turn."""
        return self._replay.eqns[self._loop.start + offset : self._loop.stop : self._loop.period]  # type: ignore[no-any-return]

    def _operand(self, offset: int, index: int) -> _Reader:
        start, period, _ = self._loop
        atoms = [eqn.invars[index] for eqn in self._copies(offset)]
        position, result = self._replay.program.sources[start + LONGEST_LAG * period + offset][index]
        turn, origin = divmod(position - start, period)
        if turn == LONGEST_LAG:
            return lambda now: now.made[origin, result]
        given = atoms if turn < 0 else atoms[: LONGEST_LAG - turn]
        names = tuple(map(name, given))
        key = (None if turn < 0 else (origin, result), names)
        if key not in self._readers:
            values = list(map(self._replay.read, given))
            if turn >= 0:
                carry = self._carry((origin, result), [jnp.asarray(_array(value)) for value in values])
                self._readers[key] = lambda now: now.carried[carry][0]
            elif len(set(names)) == 1:
                fixed = _array(values[0])
                self._readers[key] = lambda now: fixed
            else:
                self._readers[key] = self._varying(values)
        return self._readers[key]

    def _carry(self, source: Source, initial: list[Array]) -> int:
        self._carries.append((source, initial))
        return len(self._carries) - 1

    def _history(self, source: Source, last: Sequence[Any]) -> int:
        """A carry that ends with the values of `last`, which `source` gives in the last turns."""
        for index, (own, initial) in enumerate(self._carries):
            if own == source and len(initial) >= len(last):
                return index
        return self._carry(source, [jnp.zeros(v.aval.shape, v.aval.dtype) for v in last])

    def _varying(self, values: Sequence[Any]) -> _Reader:
        """Reads one of `values` in each turn."""
        first, index = values[0], len(self._scanned)
        if all(type(value) is _Row and value.array is first.array for value in values):
            self._scanned.append(np.array([value.place for value in values], np.int32))
            return lambda now: lax.dynamic_index_in_dim(
                first.array, now.scanned[index], keepdims=False, allow_negative_indices=False
            )
        known = all(type(value) is np.ndarray for value in values)
        self._scanned.append(np.stack(values) if known else _stacked(values))
        return lambda now: now.scanned[index]

    def _step(self, offset: int) -> Callable[[_Turn], Arrays]:
        copies = self._copies(offset)
        eqn, corners = copies[0], list(map(corner, copies))
        operands = [self._operand(offset, index) for index in range(len(eqn.invars))]
        if len(set(corners)) == 1:
            return lambda now: rebind(eqn, [read(now) for read in operands])
        place = self._varying([np.array(each, np.int32) for each in corners])
        return lambda now: _apply_at(eqn, [read(now) for read in operands], place(now))

    def bind(self) -> None:
        _, period, turns = self._loop
        steps, last_use = list(map(self._step, range(period))), self._replay.last_use
        stacked: dict[Source, Sequence[Any]] = {}
        final: dict[int, Sequence[Any]] = {}
        for offset in range(period):
            for index, copies in enumerate(zip(*(eqn.outvars for eqn in self._copies(offset)), strict=True)):
                first = next(
                    (k for k, v in enumerate(copies) if last_use.get(v, 0) >= self._loop.stop), turns
                )
                if first < turns - LONGEST_LAG:
                    stacked[offset, index] = copies
                elif first < turns:
                    final[self._history((offset, index), copies[first:])] = copies[first:]

        def body(carried: dict[int, list[Array]], scanned: Arrays) -> tuple[dict[int, list[Array]], Arrays]:
            now = _Turn(carried, scanned, {})
            for offset, step in enumerate(steps):
                now.made.update(((offset, index), result) for index, result in enumerate(step(now)))
            shifted = {i: [*carried[i][1:], now.made[source]] for i, (source, _) in enumerate(self._carries)}
            return shifted, [now.made[source] for source in stacked]

        initial = {i: values for i, (_, values) in enumerate(self._carries)}
        carried, wholes = lax.scan(body, initial, self._scanned, length=turns)
        for carry, last in final.items():
            self._replay.values.update(zip(last, carried[carry][-len(last) :], strict=True))
        for whole, each in zip(wholes, stacked.values(), strict=True):
            self._replay.values.update((v, _Row(whole, place)) for place, v in enumerate(each))
