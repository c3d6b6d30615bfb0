"""Measuring a program."""

from __future__ import annotations

from anydiff._program.program import Node, Program
from anydiff._protocol.workload import Workload

_MOVES = frozenset(
    [
        "item",
        "index",
        "update",
        "pick",
        "take",
        "getitem",
        "reshape",
        "permute_dims",
        "broadcast_to",
        "concat",
        "stack",
        "flip",
        "stop_gradient",
    ]
)
"""These do no arithmetic."""


def workload_of(program: Program) -> Workload:
    length = operations = scalars = callbacks = wrapped = 0
    names: set[str] = set()
    is_complex = any(node.spec.is_complex for node in (*program.inputs, *program.nodes))
    for node in program.nodes:
        if node.op == "loop":
            body, turns = workload_of(node.static.body), node.static.turns
            length += body.length
            operations += turns * body.operations
            scalars += turns * body.scalars
            callbacks += turns * body.callbacks
            names |= body.names
            is_complex |= body.is_complex
            wrapped = max(wrapped, body.wrapped)
        elif node.op != "item":
            length, operations = length + 1, operations + 1
            scalars += _scalars(node)
            callbacks += node.op == "call" and node.static.name in (None, "rule")
            names.add(node.static.name or "rule" if node.op == "call" else node.op)
            if node.op == "call" and node.static.name is None:
                wrapped = max(wrapped, _scalars(node))
        elif node.operands[0].op == "call" and node.operands[0].static.name is None:
            wrapped = max(wrapped, node.spec.size)
    return Workload(length, operations, scalars, callbacks, frozenset(names), is_complex, wrapped)


def _scalars(node: Node) -> int:
    if node.op in _MOVES:
        return 0
    specs = [a.spec for a in node.operands]
    largest = max(spec.size for spec in (node.spec, *specs))
    inner = specs[0].shape[-1] if specs[0].shape else 1
    if node.op in ("matmul", "@"):
        return 2 * node.spec.size * inner
    is_cubic = node.op.startswith("linalg.") or node.op in ("tensordot", "einsum", "argsort", "sort")
    return largest * inner if is_cubic else largest
