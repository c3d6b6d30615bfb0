"""The log of one run: its operations, where the turns of its loops begin, and what it took for granted."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from anydiff._program.program import HARMLESS, SEVERAL, Constants, Node, Program, pruned
from anydiff._program.replay import OPERAND
from anydiff._program.rolling import Marks, rolled
from anydiff._program.variables import NAMESPACE, Variable
from anydiff._protocol.arrays import Spec, dtype_name
from anydiff._values.frames import Line, running_line

_MOST_NODES = 3_000_000
_MOST_GUESSES = 16
"""How many values an arm that is not taken may ask for. It could be in a loop that never ends."""
_LINEAR = frozenset(
    [
        "+",
        "-",
        "neg",
        "add",
        "subtract",
        "negative",
        "sum",
        "where",
        "index",
        "update",
        "take",
        "getitem",
        "reshape",
        "permute_dims",
        "broadcast_to",
        "concat",
        "stack",
        "flip",
        "astype",
        "stop_gradient",
    ]
)
"""Their slopes are finite wherever they are taken."""


class Abandoned(BaseException):
    """Ends a recording. It is no `Exception`, so that the function's own handlers let it pass."""


class NotRecordable(Abandoned):
    """Its argument says why, as a clause."""


class Arm:
    """The part of a run that counts only if `condition` holds."""

    def __init__(self, condition: Variable) -> None:
        self.condition, self.guesses = condition, 0
        self.gated: dict[Node | None, Variable] = {}


@functools.lru_cache(maxsize=4096)
def _spec(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Spec:
    return Spec(shape, dtype_name(dtype))


@functools.cache
def _promoted(dtype: np.dtype[Any], number: type) -> str:
    return np.result_type(dtype, number(1)).name


class Recorder:
    def __init__(self) -> None:
        self.arm: Arm | None = None
        self.assumed: list[tuple[Line, Node]] = []
        """The line of each guard, and the value that it expects."""
        self.abandoned: Abandoned | None = None
        self._inputs: list[Node] = []
        self._nodes: list[Node] = []
        self._constants = Constants()
        self._holds: Variable | None = None
        self._loops: list[Marks] = []
        self._open: list[Marks] = []

    def abandon(self, reason: Abandoned) -> NoReturn:
        self.abandoned = self.abandoned or reason
        raise reason

    def input(self, value: Any, is_active: bool) -> Variable:
        sample = np.asarray(value)
        self._inputs.append(Node("input", (), None, _spec(sample.shape, sample.dtype)))
        variable = Variable(sample, self, self._inputs[-1])
        variable.is_active = is_active
        return variable

    def emit(self, op: str, operands: Sequence[Any], static: Any, sample: Any) -> Any:
        """The variable, or several, for `op` of `operands`: variables, NumPy values or Python numbers."""
        arm = self.arm
        is_several = isinstance(sample, (tuple, list))
        if arm and op not in _LINEAR and (is_several or sample.dtype.kind in "fc"):
            if op == "call" and not static.name:
                self.abandon(NotRecordable("it calls Python in an arm"))
            operands = [self._gated(a, arm) for a in operands]
        nodes: list[Any] = []
        is_active = False
        for a in operands:
            if type(a) is Variable and a.recorder is self:
                nodes.append(a.node)
                is_active |= a.is_active
                arm = arm if a.arm is arm or not a.is_active else None
            else:
                nodes.append(self._constant(a, operands))
        if is_several:
            self._nodes.append(whole := Node(op, nodes, static, SEVERAL))
            parts = enumerate(map(np.asarray, sample))
            return tuple([self._variable("item", [whole], i, part, is_active, arm) for i, part in parts])
        return self._variable(op, nodes, static, sample, is_active, arm)

    def _variable(
        self, op: str, operands: Any, static: Any, sample: Any, is_active: bool, arm: Arm | None
    ) -> Variable:
        self._nodes.append(node := Node(op, operands, static, _spec(sample.shape, sample.dtype)))
        variable = Variable(sample, self, node)
        variable.is_active, variable.arm = is_active, arm
        return variable

    def _constant(self, a: Any, operands: Sequence[Any]) -> Node:
        if type(a) is not Variable:
            if isinstance(a, (np.ndarray, np.generic)):
                return self._constants.array(a)
            number: Any = type(a)
            beside = next(b for b in reversed(operands) if type(b) is Variable)
            return self._constants.number(a, _promoted(beside.dtype, number))
        if a.recorder is not None:
            self.abandon(NotRecordable("it uses a traced value of another run"))
        a.node = a.node or self._constants.array(a.sample)
        return a.node

    # Branches

    @contextlib.contextmanager
    def within(self, condition: Variable) -> Iterator[None]:
        """Record an arm. What comes out of it means something only where `condition` holds."""
        outer = self.arm
        self.arm = Arm(outer.condition & condition if outer else condition)
        try:
            yield
        finally:
            self.arm = outer

    def _gated(self, a: Any, arm: Arm) -> Any:
        """`a` behind a `where`, which stops the 0 * inf that a pullback meets in an arm that is not taken."""
        if type(a) is not Variable or a.arm is arm or not a.is_active or a.dtype.kind not in "fc":
            return a
        if a.node not in arm.gated:
            operands = [arm.condition.node, a.node, self._constants.number(HARMLESS, a.dtype.name)]
            arm.gated[a.node] = self._variable("where", operands, ((OPERAND,) * 3, ()), a.sample, True, arm)
        return arm.gated[a.node]

    def guard(self, a: Variable) -> Any:
        """The value of `a`. From now on the program holds only where it has that value."""
        line, arm = running_line(), self.arm
        if a.is_active and a.dtype.kind in "fc":
            self.abandon(NotRecordable(f"it needs the very value of a traced number at {line.place}"))
        if arm and not arm.condition.sample:
            arm.guesses += 1
            if arm.guesses > _MOST_GUESSES:
                self.abandon(
                    NotRecordable(f"an arm that is not taken goes on asking for values at {line.place}")
                )
        expected: Any = Variable(a.sample)
        is_same = a == expected
        if a.dtype.kind in "fc" and np.isnan(a.sample).any():
            is_same = is_same | (NAMESPACE.isnan(a) & NAMESPACE.isnan(expected))
        is_same = NAMESPACE.all(is_same) if a.shape else is_same
        is_same = is_same | ~arm.condition if arm else is_same
        self._holds = is_same & (Variable(np.True_) if self._holds is None else self._holds)
        self.assumed.append((line, expected.node))
        return np.array(a.sample)

    # Loops. The marks are hints: a program is right however they are set.

    def begin(self, site: Hashable) -> None:
        """A loop is entered. It is not told when it ends, so what follows counts as a last turn."""
        self._open.append(Marks(site))
        self._loops.append(self._open[-1])

    def turn(self, site: Hashable) -> list[Marks]:
        """A turn begins. It returns the loops whose latest turns have ended by that, the outermost first."""
        if len(self._nodes) > _MOST_NODES:
            self.abandon(NotRecordable(f"it takes more than {_MOST_NODES:,} array operations"))
        for depth in range(len(self._open) - 1, -1, -1):
            if self._open[depth].site == site:
                break
        else:
            return []
        ended = self._open[depth:]
        del self._open[depth + 1 :]
        ended[0].starts.append(len(self._nodes))
        return ended

    def programs(self, outputs: Sequence[Variable]) -> tuple[Program, Program | None]:
        """The program for `outputs`, and if there are guards, the one that tells whether they all hold."""
        variables = [*outputs] if self._holds is None else [*outputs, self._holds]
        ends = [a.node if a.recorder is self and a.node else self._constant(a, ()) for a in variables]
        whole = rolled(Program(self._inputs, self._nodes, ends), self._loops, self._constants)
        guards = None if self._holds is None else pruned(whole, whole.outputs[-1:])
        self._nodes, self._loops, self._constants = [], [], Constants()
        return pruned(whole, whole.outputs[: len(outputs)]), guards
