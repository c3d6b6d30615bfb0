"""A program is a flat list of nodes, each the result of one operation on earlier ones."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from anydiff._protocol.arrays import Arrays, Spec, dtype_name
from anydiff._protocol.framework import Framework

HARMLESS = 0.625
"""What code that is not taken computes with."""


class Node:
    """`op` is the name of a function of the namespace, of an operator such as `"+"`, or one of these:

    - `input`, and `constant`, whose `static` is a NumPy array or a Python number. Neither is listed in a program.
    - `index` and `update` read and write at the basic index `static`. `pick` reads at flat positions.
    - `loop` and `call` have a `Loop` or a `Call` as `static`. An `item` is one of their results.
    """

    __slots__ = ("op", "operands", "spec", "static")

    def __init__(self, op: str, operands: Sequence[Node], static: Any, spec: Spec) -> None:
        self.op, self.operands, self.static, self.spec = op, operands, static, spec


SEVERAL = Spec((), "several")
"""The spec of a node that has several results."""


class Program(NamedTuple):
    inputs: Sequence[Node]
    nodes: Sequence[Node]
    outputs: Sequence[Node]


class Loop:
    """The inputs of `body` are carried, then scanned, then fixed. Its outputs are carried, then stacked."""

    def __init__(self, body: Program, turns: int, carried: int, scanned: int) -> None:
        self.body, self.turns, self.carried, self.scanned = body, turns, carried, scanned


class Call:
    """An operation that Python carries out. Those with equal keys do the same.

    One with a `name` is a mathematical function, which may be given any numbers.
    """

    def __init__(
        self, key: Hashable, run: Callable[[Framework, Arrays], Arrays], name: str | None = None
    ) -> None:
        self.key, self.run, self.name = key, run, name

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and self.key == other.key


class Constants:
    """Gives one node for each value, so that the turns of a loop share it, and its memory."""

    def __init__(self) -> None:
        self._nodes: dict[Hashable, Node] = {}

    def array(self, a: Any) -> Node:
        key = a.shape, a.dtype, a.tobytes()
        if (node := self._nodes.get(key)) is None:
            value = np.frombuffer(key[2], a.dtype).reshape(a.shape)
            node = self._nodes[key] = Node("constant", (), value, Spec(a.shape, dtype_name(a.dtype)))
        return node

    def number(self, value: complex, dtype: str) -> Node:
        """A Python number, which takes `dtype` if it has to become an array."""
        key: Any = type(value), value or repr(value), dtype  # The two zeros are equal, but not the same.
        if (node := self._nodes.get(key)) is None:
            node = self._nodes[key] = Node("constant", (), value, Spec((), dtype))
        return node

    def zeros(self, spec: Spec) -> Node:
        if (node := self._nodes.get(spec)) is None:
            value = np.broadcast_to(np.zeros((), spec.dtype), spec.shape)
            node = self._nodes[spec] = Node("constant", (), value, spec)
        return node


def basic_key(static: Sequence[Any]) -> tuple[Any, ...]:
    """The index that `static` stands for. Slices are kept as tuples, since old Pythons cannot hash them."""
    return tuple([slice(*part) if type(part) is tuple else part for part in static])


def pruned(program: Program, outputs: Sequence[Node]) -> Program:
    """What it takes to compute `outputs`, each operation once, also within loops. `program` is left as it is."""
    needed = _needed(program, outputs)
    copies: dict[Node, Node] = {}
    distinct: dict[Hashable, Node] = {}
    places: dict[Node, dict[int, int]] = {}
    for node in program.nodes:
        if node not in needed:
            continue
        operands, static = node.operands, node.static
        if node.op == "loop":
            static, kept, results = _pruned_loop(static, needed[node])
            operands, places[node] = (
                [operands[i] for i in kept],
                {old: new for new, old in enumerate(results)},
            )
        elif node.op == "item" and operands[0] in places:
            static = places[operands[0]][static]
        copy = Node(node.op, tuple([copies.get(a, a) for a in operands]), static, node.spec)
        key = copy if node.op == "call" else (copy.op, copy.operands, static, copy.spec)
        copies[node] = distinct.setdefault(key, copy)
    return Program(program.inputs, [*distinct.values()], [copies.get(a, a) for a in outputs])


def _needed(program: Program, outputs: Iterable[Node]) -> dict[Node, set[int]]:
    """The nodes that `outputs` depend on, each with those of its several results that are used."""
    needed: dict[Node, set[int]] = {node: set() for node in outputs}
    for node in reversed(program.nodes):
        if node not in needed:
            continue
        operands = node.operands
        if node.op == "loop":
            operands = [operands[i] for i in _used(node.static, needed[node])[0]]
        for operand in operands:
            needed.setdefault(operand, set())
        if node.op == "item":
            needed[operands[0]].add(node.static)
    return needed


def _used(loop: Loop, wanted: set[int]) -> tuple[list[int], list[int]]:
    """Which operands and results of a loop it takes to give the results that are `wanted`."""
    body, results = loop.body, set(wanted)
    while True:
        needed = _needed(body, [body.outputs[i] for i in results])
        carried = {i for i in range(loop.carried) if body.inputs[i] in needed}
        if carried <= results:
            break
        results |= carried
    operands = [
        i for i, node in enumerate(body.inputs) if (i in results if i < loop.carried else node in needed)
    ]
    return operands, sorted(results)


def _pruned_loop(loop: Loop, wanted: set[int]) -> tuple[Loop, list[int], list[int]]:
    operands, results = _used(loop, wanted)
    body = pruned(loop.body, [loop.body.outputs[i] for i in results])
    carried = sum(i < loop.carried for i in operands)
    scanned = sum(i < loop.carried + loop.scanned for i in operands) - carried
    body = body._replace(inputs=[body.inputs[i] for i in operands])
    return Loop(body, loop.turns, carried, scanned), operands, results
