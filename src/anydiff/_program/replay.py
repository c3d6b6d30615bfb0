"""Running a program on a framework's arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._namespace.complete import complete_namespace
from anydiff._program.program import Loop, Node, Program, basic_key
from anydiff._protocol.arrays import Array, Arrays
from anydiff._protocol.framework import Framework
from anydiff._values.arrays import PYTHON_NUMBERS, leading, to_numpy

_NAMES = {
    **{
        "+": "add",
        "-": "sub",
        "*": "mul",
        "/": "truediv",
        "**": "pow",
        "@": "matmul",
        "%": "mod",
        "//": "floordiv",
    },
    **{"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"},
    **{"&": "and_", "|": "or_", "neg": "neg", "~": "invert"},
}
OPERATORS: dict[str, Callable[..., Any]] = {op: getattr(operator, name) for op, name in _NAMES.items()}
OPERAND = object()
"""Marks the place of an operand among the arguments of a function."""


def filled(template: Any, operands: Any) -> Any:
    """`template`, with the next of `operands` in each place that is marked."""
    if template is OPERAND:
        return next(operands)
    if type(template) is not tuple:
        return template
    if template[:1] == (slice,):
        return slice(*template[1:])
    return tuple([filled(part, operands) for part in template])


def replay(program: Program, framework: Framework, inputs: Arrays) -> list[Array]:
    """The outputs of `program`. NumPy arrays and Python numbers among `inputs` are constants."""
    return _Interpreter(framework, leading(inputs)).arrays(program, inputs)


class _Interpreter:
    """Constants stay NumPy's for as long as they can, so that a loop's body sees them as such."""

    def __init__(self, framework: Framework, like: Array) -> None:
        self._framework, self._like, self._device = framework, like, framework.device(like)
        self._xp = complete_namespace(framework.namespace(like))
        self._adopted: dict[int, tuple[Any, Array]] = {}

    def arrays(self, program: Program, inputs: Arrays) -> list[Array]:
        values: dict[Node, Any] = dict(zip(program.inputs, inputs, strict=True))

        def value(node: Node) -> Any:
            return node.static if node.op == "constant" else values[node]

        for node in program.nodes:
            values[node] = self._evaluate(node, [*map(value, node.operands)])
        return [self._array(value(node), node) for node in program.outputs]

    def _array(self, value: Any, node: Node) -> Array:
        return self._own(np.asarray(value, node.spec.dtype) if type(value) in PYTHON_NUMBERS else value)

    def _own(self, value: Any) -> Any:
        if type(value) is not np.ndarray:
            return value
        if id(value) not in self._adopted:
            self._adopted[id(value)] = value, self._framework.adopt(np.array(value), self._device)
        return self._adopted[id(value)][1]

    def _evaluate(self, node: Node, operands: list[Any]) -> Any:
        op, static, xp = node.op, node.static, self._xp
        if op == "item":
            return operands[0][static]
        if op == "loop":
            return self._loop(static, operands)
        if op == "call":
            return static.run(self._framework, operands)
        if op in OPERATORS and any(type(a) not in PYTHON_NUMBERS for a in operands):
            return OPERATORS[op](*map(self._own, operands))
        arrays = [*map(self._array, operands, node.operands)]
        if op in OPERATORS:
            return OPERATORS[op](*arrays)
        if op == "index":
            return arrays[0][basic_key(static)]
        if op == "update":
            return getattr(self._framework.special(), op, xp.update)(arrays[0], basic_key(static), arrays[1])
        if op == "pick":
            found = xp.take(xp.reshape(arrays[0], (-1,)), xp.reshape(arrays[1], (-1,)), axis=0)
            return xp.reshape(found, node.spec.shape)
        if op == "concat" and static[1] == (("axis", None),):
            return xp.concat([xp.reshape(a, (-1,)) for a in arrays])
        if op == "astype":
            return self._framework.astype(arrays[0], node.spec.dtype)
        if op == "stop_gradient":
            return self._framework.stop_gradient(arrays[0])
        if op == "scatter_add":
            if own := getattr(self._framework.special(), op, None):
                return own(node.spec.shape[0], *arrays)
            known = to_numpy(operands[0])
            return xp.scatter_add(node.spec.shape[0], arrays[0] if known is None else known, arrays[1])
        args, options = filled(static[0], iter(arrays)), dict(static[1])
        if options.get("dtype") is not None:
            options["dtype"] = getattr(xp, options["dtype"])
        return operator.attrgetter(op)(xp)(*args, **options)

    def _loop(self, loop: Loop, operands: list[Any]) -> list[Array]:
        count = loop.carried + loop.scanned
        moving = [*map(self._array, operands[:count], loop.body.inputs)]
        traced = [
            i for i in range(count, len(operands)) if type(operands[i]) not in (*PYTHON_NUMBERS, np.ndarray)
        ]

        def turn(carried: Arrays, scanned: Arrays, fixed: Arrays) -> tuple[Arrays, Arrays]:
            inputs = [*carried, *scanned, *operands[count:]]
            for i, a in zip(traced, fixed, strict=True):
                inputs[i] = a
            outputs = _Interpreter(self._framework, self._like).arrays(loop.body, inputs)
            return outputs[: loop.carried], outputs[loop.carried :]

        fixed = [operands[i] for i in traced]
        last, stacked = self._framework.scan(
            turn, moving[: loop.carried], moving[loop.carried :], fixed, loop.turns
        )
        return [*last, *stacked]
