"""Finding the turns of a loop that can share one body, from the inner loops outwards."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Hashable, Iterator, Sequence

from anydiff._program.loops import LONGEST_LAG, Bodies, Turn, Wiring, signature
from anydiff._program.program import Constants, Node, Program
from anydiff._program.views import Views, is_view, joins_many

FEWEST_TURNS = 8
"""A shorter loop compiles and runs as fast when it is spelt out."""
_FEWEST_NODES, _MOST_NODES = 64, 2048
_MOST_KINDS = 6
"""How many kinds of turn one body may hold. It computes them all on each turn, and keeps one."""


class Marks:
    """Where in the log each turn of one loop begins. The last mark is its end."""

    def __init__(self, site: Hashable) -> None:
        self.site = site
        self.starts: list[int] = []


def rolled(log: Program, loops: Sequence[Marks], constants: Constants) -> Program:
    """`log` with its loops as `Loop`s. Its nodes are used up."""
    roller = _Roller(log.nodes, loops, Views(constants))
    nodes: list[Node] = []
    for node in roller.between(0, len(log.nodes)):
        roller.link(node, nodes, None)
    outputs = [roller.views.placed(node, nodes) for node in log.outputs]
    return Program(log.inputs, nodes, outputs)


def _padded_lengths(loops: Sequence[Marks]) -> dict[Hashable, int]:
    """An inner loop whose length keeps changing, as over a triangle, is given the longest in each outer turn."""
    lengths = collections.defaultdict(set)
    for loop in loops:
        lengths[loop.site].add(len(loop.starts) - 1)
    return {site: max(found) for site, found in lengths.items() if len(found) > _MOST_KINDS // 2}


class _Roller:
    def __init__(self, log: Sequence[Node], loops: Sequence[Marks], views: Views) -> None:
        self._log, self.views, self._bodies = log, views, Bodies()
        self._padded = _padded_lengths(loops)
        self._waiting = [loop for loop in reversed(loops) if self._is_long(loop)]

    def _is_long(self, loop: Marks) -> bool:
        is_long = len(loop.starts) > (1 if loop.site in self._padded else FEWEST_TURNS)
        return is_long and loop.starts[0] < loop.starts[-1]

    def between(self, start: int, stop: int) -> list[Node]:
        nodes: list[Node] = []
        while self._waiting and self._waiting[-1].starts[0] < stop:
            loop = self._waiting.pop()
            if start <= loop.starts[0] and loop.starts[-1] <= stop:
                self._flatten(loop)
                nodes += self._log[start : loop.starts[0]]
                nodes += self._loop(loop)
                start = loop.starts[-1]
        return [*nodes, *self._log[start:stop]]

    def _flatten(self, loop: Marks) -> None:
        """If `loop` only runs an inner one whose length changes, take that one's turns as its own, and pad nothing."""
        (first, *_, last), inner = loop.starts, list[Marks]()
        for each in reversed(self._waiting):
            if each.starts[0] >= last:
                break
            inner.append(each)
        if not inner or any(each.site != inner[0].site or each.site not in self._padded for each in inner):
            return
        edges = [first, *(edge for each in inner for edge in (each.starts[0], each.starts[-1])), last]
        gaps = [self._log[start:stop] for start, stop in zip(edges[::2], edges[1::2], strict=True)]
        if (
            sum(not all(map(is_view, gap)) for gap in gaps) <= 2
        ):  # Its first and last inner loops may be unmarked.
            loop.starts = sorted({*loop.starts, *(start for each in inner for start in each.starts)})
            del self._waiting[-len(inner) :]

    def link(self, node: Node, out: list[Node], inside: set[Node] | None) -> None:
        """Add `node` to `out`, after those of its floating operands whose arrays are `inside`, or all of them."""
        views = self.views
        if joins_many(node) and not views.floating.isdisjoint(node.operands):
            whole = views.joined(node, out)
            node.op, node.operands, node.static = "index", [whole], (...,)
        elif not views.floating.isdisjoint(node.operands):
            node.operands = [
                views.placed(a, out) if inside is None or views.root(a) in inside else a
                for a in node.operands
            ]
        out.append(node)

    def _turns(self, loop: Marks) -> Iterator[list[Node]]:
        """The nodes of each turn. Those that only select from an array outside the loop are left to float."""
        inside: set[Node] = set()
        floated: set[Node] = set()
        for start, stop in itertools.pairwise(loop.starts):
            turn: list[Node] = []
            earlier = set(floated)  # Views of those would pile up without end.
            floated.clear()
            for node in self.between(start, stop):
                added: list[Node] = []
                self.link(node, added, inside)
                for each in added:
                    source = each.operands[0] if is_view(each) else None
                    if source and source not in earlier and self.views.root(source) not in inside:
                        self.views.floating.add(each)
                        floated.add(each)
                    else:
                        inside.add(each)
                        turn.append(each)
            if turn:
                yield turn

    def _loop(self, loop: Marks) -> list[Node]:
        kinds: dict[Hashable, int] = {}
        turns = [Turn(nodes, kinds.setdefault(signature(nodes), len(kinds))) for nodes in self._turns(loop)]
        padded, out = self._padded.get(loop.site), list[Node]()
        for run in _runs(turns):
            for part in _within_reach(run):
                is_padded = padded and 2 * len(part) >= len(turns) and not any(map(_calls, part))
                if is_padded or _is_worth_rolling(part):
                    length = padded if is_padded and padded else len(part)
                    Wiring(part, length, bool(is_padded), self.views).emit(self._bodies, out)
                else:
                    out += itertools.chain.from_iterable(turn.nodes for turn in part)
        return out


def _is_worth_rolling(turns: list[Turn]) -> bool:
    nodes = [node for turn in turns for node in turn.nodes]
    if len(turns) < FEWEST_TURNS or (len(nodes) < _FEWEST_NODES and all(node.op != "loop" for node in nodes)):
        return False
    # A loop over the leaves of a tree would have to stack them on each call.
    leaves = {a for node in nodes for a in node.operands if a.op == "input"}
    return len(leaves) < len(turns) or len(nodes) > _MOST_NODES


def _calls(turn: Turn) -> bool:
    """Whether it calls Python, which must not be given the numbers of a turn that does not count."""
    inner = [Turn(node.static.body.nodes, 0) for node in turn.nodes if node.op == "loop"]
    return any(node.op == "call" and not node.static.name for node in turn.nodes) or any(map(_calls, inner))


def _runs(turns: list[Turn]) -> list[list[Turn]]:
    """Stretches of turns of one kind; or if the kinds alternate, of turns of the commonest kinds."""
    alike = [[*run] for _, run in itertools.groupby(turns, lambda turn: turn.kind)]
    if len(alike) <= _MOST_KINDS:
        return alike
    examples = {turn.kind: turn for turn in turns}
    counts = collections.Counter(turn.kind for turn in turns).most_common(_MOST_KINDS)
    common = {kind for kind, count in counts if count > 2 and not _calls(examples[kind])}
    return [[*run] for _, run in itertools.groupby(turns, lambda turn: turn.kind in common or -1 - turn.kind)]


def _within_reach(run: list[Turn]) -> Iterator[list[Turn]]:
    """`run`, cut before each turn that reads a result from too many turns ago."""
    made: dict[Node, tuple[int, int]] = {}
    counts: collections.Counter[int] = collections.Counter()
    start = 0
    for t, turn in enumerate(run):
        sources = [made[a] for node in turn.nodes for a in node.operands if a in made]
        if any(counts[kind] - count > LONGEST_LAG for kind, count in sources):
            yield run[start:t]
            start, made = t, {}
        made.update(dict.fromkeys(turn.nodes, (turn.kind, counts[turn.kind])))
        counts[turn.kind] += 1
    yield run[start:]
