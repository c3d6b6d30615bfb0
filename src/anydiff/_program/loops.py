"""One `Loop` from a run of turns: which of a turn's operands are carried, scanned or fixed."""

from __future__ import annotations

import bisect
import collections
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from anydiff._program.program import HARMLESS, SEVERAL, Loop, Node, Program, basic_key
from anydiff._program.replay import OPERAND
from anydiff._program.views import Views
from anydiff._protocol.arrays import Spec

LONGEST_LAG = 12
"""How many turns of its kind ago a result may have been made."""
_WHERE = (OPERAND,) * 3, ()


class Turn(NamedTuple):
    nodes: Sequence[Node]
    kind: int
    """Equal for turns with the same `signature`."""


class Register(NamedTuple):
    """The result of the node at `position`, in the latest turn of a `kind` but `age`."""

    kind: int
    position: int
    age: int


def signature(nodes: Sequence[Node], inputs: Sequence[Node] = (), with_keys: bool = False) -> Hashable:
    """Equal for lists of the same operations, wired alike, on operands from elsewhere that have the same specs."""
    places: dict[Node, int] = {node: i for i, node in enumerate((*inputs, *nodes))}
    steps = []
    for node in nodes:
        static = None if node.op == "index" and not with_keys else node.static
        steps.append((node.op, static, node.spec, *[places.get(a, a.spec) for a in node.operands]))
    return tuple(steps)


class Bodies:
    """Gives one object for loops that do the same, so that the turns around them can be alike."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Loop] = {}

    def shared(self, loop: Loop) -> Loop:
        inputs, nodes, outputs = loop.body
        wiring = signature([*nodes, Node("outputs", outputs, None, SEVERAL)], inputs, with_keys=True)
        key = loop.turns, loop.carried, loop.scanned, tuple(node.spec for node in inputs), wiring
        return self._known.setdefault(key, loop)


class Wiring:
    """The body holds each kind of turn. Where there are several, or `length` has turns to spare, masks tell which."""

    def __init__(self, turns: Sequence[Turn], length: int, is_padded: bool, views: Views) -> None:
        self._turns, self._length, self._views = turns, length, views
        self._times: dict[int, list[int]] = collections.defaultdict(list)
        """When each kind takes its turns."""
        self._made: dict[Node, tuple[int, int, int]] = {}
        for t, turn in enumerate(turns):
            count = len(self._times[turn.kind])
            self._made.update({node: (turn.kind, i, count) for i, node in enumerate(turn.nodes)})
            self._times[turn.kind].append(t)
        self._is_masked = is_padded or len(self._times) > 1
        self._before: list[Node] = []
        self._body: list[Node] = []
        # Each maps an input of the body to its operand.
        self._carried: dict[Node, Node] = {}
        self._scanned: dict[Node, Node] = {}
        self._fixed: dict[Node, Node] = {}
        self._sources: dict[Node, Register | Node] = {}
        """For each carried input, the register that feeds it, or the one that it takes over from."""
        self._kinds: dict[Node, int] = {}
        self._slots: dict[Hashable, Node] = {}

    def emit(self, bodies: Bodies, out: list[Node]) -> None:
        """Add the loop to `out`. The nodes of the turns become views of its results."""
        masks = {kind: self._mask(times) for kind, times in self._times.items()} if self._is_masked else {}
        copies = {kind: self._copy(kind, masks.get(kind)) for kind in self._times}
        results = [
            (kind, i)
            for kind, nodes in copies.items()
            for i, node in enumerate(nodes)
            if node.spec is not SEVERAL
        ]
        # Any result may be wanted from the last turn. What is not wanted is pruned later.
        latest = {source[:2]: node for node, source in self._sources.items() if isinstance(source, Register)}
        for kind, i in results:
            if (kind, i) not in latest:
                latest[kind, i] = self._chain(Register(kind, i, 0), copies[kind][i].spec, {})
        updates = []
        for node, source in self._sources.items():
            new = copies[source.kind][source.position] if isinstance(source, Register) else source
            updates.append(self._where(masks[self._kinds[node]], new, node) if masks else new)

        inputs = {**self._carried, **self._scanned, **self._fixed}
        body = Program([*inputs], self._body, [*updates, *(copies[kind][i] for kind, i in results)])
        loop = bodies.shared(Loop(body, self._length, len(self._carried), len(self._scanned)))
        whole = Node("loop", [*inputs.values()], loop, SEVERAL)
        finals = {node: Node("item", [whole], i, node.spec) for i, node in enumerate(self._carried)}
        out += [*self._before, whole, *finals.values()]
        for index, (kind, i) in enumerate(results, len(finals)):
            spec, times = copies[kind][i].spec, self._times[kind]
            out.append(Node("item", [whole], index, Spec((self._length, *spec.shape), spec.dtype)))
            for t in times:
                final = finals[latest[kind, i]] if t == times[-1] else None
                self._views.move(self._turns[t].nodes[i], out[-1], t, final)

    def _copy(self, kind: int, mask: Node | None) -> list[Node]:
        """Add a kind of turn to the body. It returns the node for each position."""
        times = self._times[kind]
        local = {node: i for i, node in enumerate(self._turns[times[0]].nodes)}
        copies: list[Node] = []
        for alike in zip(*(self._turns[t].nodes for t in times), strict=True):
            first = alike[0]
            operands = [
                copies[local[a]]
                if a in local
                else self._slot(kind, [node.operands[k] for node in alike], mask)
                for k, a in enumerate(first.operands)
            ]
            copy = Node(first.op, operands, first.static, first.spec)
            if first.op == "index" and any(node.static != first.static for node in alike):
                ids = self._views.positions(operands[0].spec.shape)
                chosen = [np.asarray(ids[basic_key(node.static)]) for node in alike]
                at = self._outside(times, [*map(self._views.constants.array, chosen)])
                copy = Node("pick", [operands[0], at], None, first.spec)
            copies.append(copy)
            self._body.append(copy)
        return copies

    def _slot(self, kind: int, sources: list[Node], mask: Node | None) -> Node:
        """The node of the body for an operand that the turns of a kind take from `sources`."""
        key = kind, *sources
        if key not in self._slots:
            node = self._read(self._times[kind], sources)
            if mask and node.spec.is_inexact and any(a.op != "constant" for a in sources):
                # A turn that does not count must not make the derivative NaN.
                node = self._where(
                    mask, node, self._outside([0], [self._views.constants.number(HARMLESS, node.spec.dtype)])
                )
            self._slots[key] = node
        return self._slots[key]

    def _read(self, times: list[int], sources: list[Node]) -> Node:
        outside: dict[int, Node] = {}
        registers: dict[Register, list[int]] = collections.defaultdict(list)
        for t, source in zip(times, sources, strict=True):
            if source in self._made:
                kind, position, count = self._made[source]
                registers[Register(kind, position, self._taken(kind, t) - count - 1)].append(t)
            else:
                outside[t] = source
        spec = sources[0].spec
        for register in registers if len(registers) == 1 else ():
            if (initial := self._initial(register, outside)) is not None:
                return self._chain(register, spec, initial)
        node = self._outside([*outside], [*outside.values()]) if outside else None
        for register, when in registers.items():
            chain = self._chain(register, spec, {})
            node = self._where(self._mask(when), chain, node) if node else chain
        assert node is not None
        return node

    def _taken(self, kind: int, t: int) -> int:
        """How many turns of a kind come before the turn `t`."""
        return bisect.bisect_left(self._times[kind], t)

    def _initial(self, register: Register, outside: dict[int, Node]) -> dict[int, Node] | None:
        """What to start a register's chain with, by age, if it then gives the values from `outside` in time."""
        initial: dict[int, Node] = {}
        for t, source in outside.items():
            age = register.age - self._taken(register.kind, t)
            if age < 0 or initial.setdefault(age, source) is not source:
                return None
        return initial

    def _chain(self, register: Register, spec: Spec, initial: dict[int, Node]) -> Node:
        """Carried inputs that hand a result on from turn to turn. It returns the last."""
        source: Register | Node = register
        for age in range(register.age + 1):
            node = Node("input", (), None, spec)
            self._carried[node] = initial.get(age) or self._views.constants.zeros(spec)
            self._sources[node], self._kinds[node], source = source, register.kind, node
        return node

    def _outside(self, times: list[int], sources: list[Node]) -> Node:
        """An input that has the value of each of `sources` at its time."""
        node, views = Node("input", (), None, sources[0].spec), self._views
        first = views.identity(sources[0])
        if all(source is sources[0] or views.identity(source) == first for source in sources):
            node = self._slots.setdefault(("fixed", first), node)
            self._fixed[node] = sources[0]
        else:
            latest = np.maximum(np.searchsorted(times, np.arange(self._length), side="right") - 1, 0)
            self._scanned[node] = views.gathered(
                [sources[i] for i in latest.tolist()], np.stack, self._before
            )
        return node

    def _mask(self, times: list[int]) -> Node:
        node = Node("input", (), None, Spec((), "bool"))
        self._scanned[node] = self._views.constants.array(np.isin(np.arange(self._length), times))
        return node

    def _where(self, *operands: Any) -> Node:
        self._body.append(Node("where", operands, _WHERE, operands[1].spec))
        return self._body[-1]
