"""Nodes that only select entries of an array, and gathering many of them in one operation.

Such a node may float: it is in no list, and is spelt out wherever it is used. The results of a rolled loop's turns
do, as rows of what the loop stacks. So `data[t]` in a loop, or a list that a loop appended to, costs one gather.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from anydiff._program.program import Constants, Node, basic_key
from anydiff._program.replay import OPERAND, filled
from anydiff._protocol.arrays import Spec

_MANY = 8


def is_view(node: Node) -> bool:
    return node.op in ("index", "reshape") or (
        node.op in ("pick", "take") and node.operands[1].op == "constant"
    )


def joins_many(node: Node) -> bool:
    return node.op in ("stack", "concat") and len(node.operands) > _MANY


class Views:
    def __init__(self, constants: Constants) -> None:
        self.constants = constants
        self.floating: set[Node] = set()
        self._finals: dict[Node, Node] = {}
        self._ranges: dict[tuple[int, ...], Any] = {}

    def move(self, node: Node, stacked: Node, turn: int, final: Node | None) -> None:
        """From now on `node` is a row of `stacked`. It is also the loop's result `final`, which needs no stack."""
        node.op, node.operands, node.static = "index", (stacked,), (turn,)
        self.floating.add(node)
        if final:
            self._finals[node] = final

    def root(self, node: Node) -> Node:
        while node in self.floating:
            node = node.operands[0]
        return node

    def identity(self, node: Node) -> Hashable:
        """Equal for nodes that select the same entries in the same way."""
        if node not in self.floating:
            return node
        return node.op, node.static, *map(self.identity, node.operands)

    def placed(self, node: Node, out: list[Node]) -> Node:
        """A node with the value of `node` that does not float. What that takes is added to `out`."""
        if node not in self.floating:
            return node
        if node in self._finals:
            return self.placed(self._finals[node], out)
        operands = [self.placed(a, out) for a in node.operands]
        out.append(Node(node.op, operands, node.static, node.spec))
        return out[-1]

    def positions(self, shape: tuple[int, ...]) -> Any:
        """The flat position of each entry of such an array."""
        if shape not in self._ranges:
            self._ranges[shape] = np.arange(Spec(shape, "").size).reshape(shape)
        return self._ranges[shape]

    def _located(self, node: Node, depth: int = 0) -> tuple[Node, Any]:
        """The array that `node` selects from, and the flat positions of its entries there."""
        if not (node in self.floating or (is_view(node) and depth < _MANY)):
            return node, self.positions(node.spec.shape)
        root, ids = self._located(node.operands[0], depth + 1)
        if node.op == "index":
            return root, np.asarray(ids[basic_key(node.static)])
        if node.op == "reshape":
            return root, ids.reshape(node.spec.shape)
        chosen = node.operands[1].static
        return root, np.asarray(
            np.take(ids, chosen, axis=dict(node.static[1]).get("axis") if node.static else None)
        )

    def joined(self, node: Node, out: list[Node]) -> Node:
        """A node with the value of a `stack` or a `concat`."""
        join = np.stack if node.op == "stack" else np.concatenate
        rest = filled(node.static[0][1:], iter(()))
        return self.gathered(node.operands, lambda parts: join(parts, *rest, **dict(node.static[1])), out)

    def gathered(self, nodes: Sequence[Node], join: Callable[[Any], Any], out: list[Node]) -> Node:
        """`join(nodes)`, where that only arranges entries: NumPy does it to their positions."""
        dtype = nodes[0].spec.dtype
        if all(node.op == "constant" for node in nodes):
            return self.constants.array(join([np.asarray(node.static, dtype) for node in nodes]))
        located = {node: self._located(node) for node in dict.fromkeys(nodes)}
        roots = [*dict.fromkeys(root for root, _ in located.values())]
        known = [root for root in roots if root.op == "constant"]
        others = [root for root in roots if root.op != "constant"]
        sizes = [root.spec.size for root in (*known, *others)]
        starts = dict(zip((*known, *others), np.cumsum([0, *sizes]).tolist(), strict=False))
        ids = join([located[node][1] + starts[located[node][0]] for node in nodes])
        if known:
            values = np.concatenate([np.asarray(root.static, dtype) for root in known], axis=None)
            others.insert(0, self.constants.array(values))
        pool = others[0] if len(others) == 1 else _end_to_end(others, Spec((sum(sizes),), dtype), out)
        spec = Spec(ids.shape, dtype)
        if ids.size == pool.spec.size and np.array_equal(ids, self.positions(ids.shape)):
            return pool if pool.spec == spec else _reshaped(pool, spec.shape, out)
        out.append(Node("pick", [pool, self.constants.array(ids)], None, spec))
        return out[-1]


def _reshaped(node: Node, shape: tuple[int, ...], out: list[Node]) -> Node:
    out.append(Node("reshape", [node], ((OPERAND, shape), ()), Spec(shape, node.spec.dtype)))
    return out[-1]


def _end_to_end(nodes: Sequence[Node], spec: Spec, out: list[Node]) -> Node:
    flat = [node if len(node.spec.shape) == 1 else _reshaped(node, (node.spec.size,), out) for node in nodes]
    out.append(Node("concat", flat, (((OPERAND,) * len(flat),), ()), spec))
    return out[-1]
