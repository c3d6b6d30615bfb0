"""The code between a branch and the place where its arms meet again, as a function of its own."""

from __future__ import annotations

import collections
import inspect
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bytecode import Bytecode, Compare, Instr, Label
from bytecode.instr import CellVar, FreeVar

VERSION = sys.version_info[:2]
JUMP_IF_FALSE = "POP_JUMP_FORWARD_IF_FALSE" if VERSION < (3, 12) else "POP_JUMP_IF_FALSE"
_PAIRS = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
_BEYOND = ("YIELD", "SEND", "BEFORE_", "LOAD_SPECIAL", "MAKE_CELL", "IMPORT_", "DELETE_", "LOAD_SUPER_ATTR")
"""Instructions, by how their names begin, that an arm cannot have."""
_DIGGERS = ("POP_TOP", "POP_JUMP", "SWAP", "COPY", "COMPARE_OP", "TO_BOOL")
"""Those by which `and`, `or` and chained comparisons reach a value from before the branch."""
_COLLECTORS = ("LIST_APPEND", "SET_ADD", "MAP_ADD")
_EXIT = -1


def is_branch(item: Any) -> bool:
    return (
        isinstance(item, Instr) and item.name.startswith("POP_JUMP") and item.name.endswith(("TRUE", "FALSE"))
    )


def normalized(program: Bytecode) -> list[Any]:
    """The same code without the shortcuts of each version. A test no longer makes its value a `bool` first."""
    result: list[Any] = []
    items: list[Any] = list(program)
    for item in items:
        name, arg = getattr(item, "name", ""), getattr(item, "arg", ())
        if is_branch(item) or name == "UNARY_NOT":
            last = result[-1]
            if getattr(last, "name", "") == "TO_BOOL":
                result.pop()
            elif getattr(last, "name", "") == "COMPARE_OP":
                last.arg = Compare[last.arg.name.removesuffix("_CAST")]
        if name in _PAIRS:
            steps = [*zip(_PAIRS[name], arg, strict=True)]
        elif name == "LOAD_FAST_BORROW":
            steps = [("LOAD_FAST", arg)]
        elif name.endswith("_OR_POP"):
            steps = [("COPY", 1), (f"POP_JUMP_FORWARD_IF_{name.split('_')[2]}", arg), ("POP_TOP",)]  # type: ignore[list-item]
        else:
            result.append(item)
            continue
        result += [Instr(*step, location=item.location) for step in steps]
    for item in result:
        # From 3.13 on, that loads the cell itself.
        if getattr(item, "name", "") == "LOAD_FAST" and VERSION >= (3, 13) and item.arg in program.cellvars:
            item.arg = CellVar(item.arg)
    return _with_shared_ends(result)


def _with_shared_ends(items: list[Any]) -> list[Any]:
    """The compiler copies a short end, such as the call in `return g(a if c else b)`, into each arm. Undo that."""
    ends: dict[Any, list[int]] = collections.defaultdict(list)
    for i, item in enumerate(items):
        if getattr(item, "name", "").startswith("RETURN_"):
            ends[item.location].append(i)

    def is_copy(i: int, j: int) -> bool:
        a, b = items[i], items[j]
        return isinstance(a, Instr) and isinstance(b, Instr) and not a.has_jump() and a == b

    edits: list[tuple[int, int, list[Any]]] = []
    for *copies, last in ends.values():
        for end in copies:
            length = next(n for n in range(end + 2) if n > end or not is_copy(end - n, last - n))
            if length > 1 and not any(type(item).__name__.startswith("Try") for item in items[end:last]):
                jump = Instr("JUMP_FORWARD", label := Label(), location=items[end].location)
                edits += [
                    (end - length + 1, end + 1, [jump]),
                    (last - length + 1, last - length + 1, [label]),
                ]
    for start, stop, new in sorted(edits, key=lambda edit: edit[:2], reverse=True):
        items[start:stop] = new
    return items


class Region(NamedTuple):
    branch: int
    members: list[int]
    join: int | None
    """`None` if the arms return."""
    taken: int
    """How many values it takes from the stack, besides the condition."""
    left: int
    """How many it leaves there."""
    stored: list[str]
    """The local variables that it may assign, of those that are read later."""
    loaded: list[str]
    cells: list[Any]


class Ending:
    """A constant in an extracted function, that stands for handing back these variables."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names


class Flow:
    """Where control can go in normalized code, exceptions aside. A place is an index into `items`."""

    def __init__(self, program: Bytecode, items: Sequence[Any]) -> None:
        self._program, self.items = program, items
        labels = {item: i for i, item in enumerate(items) if isinstance(item, Label)}
        self.targets = {i: labels[item.arg] for i, item in self._instructions() if item.has_jump()}
        self._handlers = [labels[item.target] for item in items if type(item).__name__ == "TryBegin"]
        self._toward_exit = self._ways_out()
        prologue = next((i for i, item in self._instructions() if item.name == "RESUME"), 0)
        makes_cells = any(item.name == "MAKE_CELL" for i, item in self._instructions() if i > prologue)
        names = {item.arg[1] for _, item in self._instructions() if item.name == "LOAD_GLOBAL"}
        sees_locals = not names.isdisjoint(("locals", "vars", "eval", "exec"))
        self._is_plain = bool(program.flags & inspect.CO_OPTIMIZED) and not (makes_cells or sees_locals)

    def _instructions(self, places: Any = None) -> Iterator[tuple[int, Any]]:
        places = range(len(self.items)) if places is None else places
        return ((i, self.items[i]) for i in places if isinstance(self.items[i], Instr))

    def _next(self, i: int) -> list[int]:
        item = self.items[i]
        if isinstance(item, Instr) and item.is_final():
            is_return = item.name in ("RETURN_VALUE", "RETURN_CONST")
            return [_EXIT] if is_return else [self.targets[i]] if i in self.targets else []
        following = [i + 1] if i + 1 < len(self.items) else []
        return [*following, self.targets[i]] if i in self.targets else following

    def _ways_out(self) -> dict[int, int]:
        """For each place from which the function can return, the next on a way there."""
        before = collections.defaultdict(list)
        for i in range(len(self.items)):
            for j in self._next(i):
                before[j].append(i)
        ways, queue = dict[int, int](), [_EXIT]
        for j in queue:
            new = [i for i in before[j] if i not in ways]
            ways.update(dict.fromkeys(new, j))
            queue += new
        return ways

    def _join(self, branch: int) -> int:
        """The first place that every way from `branch` to the exit passes."""
        path = [branch]
        while path[-1] != _EXIT:
            path.append(self._toward_exit[path[-1]])
        steps = {place: step for step, place in enumerate(path)}
        seen, furthest = set[int](), 0
        for step, place in enumerate(path):
            if step and step == furthest:
                break
            waiting = self._next(place)
            while waiting:
                if (other := waiting.pop()) in steps:
                    furthest = max(furthest, steps[other])
                elif other not in seen:
                    seen.add(other)
                    waiting += self._next(other)
        return place

    def region(self, branch: int) -> Region | None:
        """`None` if an arm only raises, leaves a loop or is one, or does more than compute, assign and return."""
        if not (self._is_plain and all(arm in self._toward_exit for arm in self._next(branch))):
            return None
        join = self._join(branch)
        depths: dict[int, int] = {}
        taken, waiting = 0, [(arm, 0, 0) for arm in self._next(branch)]
        while waiting:
            i, depth, floor = waiting.pop()
            if i == branch:
                return None
            is_new = i not in depths
            depths.setdefault(i, depth)
            if not is_new or i in (join, _EXIT):
                continue
            item = self.items[i]
            for j in self._next(i):
                if not isinstance(item, Instr):
                    waiting.append((j, depth, floor))
                    continue
                after = depth + item.stack_effect(jump=j == self.targets.get(i))
                reach = _reach(item, depth, after)
                is_while = 0 <= j < i and j != join and not self._is_for(j)
                digs = reach < floor and not item.name.startswith(_DIGGERS)
                if is_while or digs or item.name.startswith(_BEYOND):
                    return None
                taken = max(taken, -reach)
                waiting.append((j, after, min(floor, reach)))
        members = sorted({branch, *depths} - {join, _EXIT})
        own = [item for _, item in self._instructions(members)]
        stored = sorted({item.arg for item in own if item.name == "STORE_FAST"})
        stored = [] if join == _EXIT else [name for name in stored if self._is_read(name, join)]
        loaded = {item.arg for item in own if item.name.startswith("LOAD_FAST") and type(item.arg) is str}
        cells = {item.arg.name: item.arg for item in own if isinstance(item.arg, (CellVar, FreeVar))}
        place, left = (None, 0) if join == _EXIT else (join, depths[join] + taken)
        return Region(
            branch, members, place, taken, left, stored, sorted({*loaded, *stored}), [*cells.values()]
        )

    def _is_for(self, place: int) -> bool:
        return next(self._instructions(range(place, len(self.items))))[1].name == "FOR_ITER"  # type: ignore[no-any-return]

    def _is_read(self, name: str, start: int) -> bool:
        """Whether the variable may be read from `start` on, before it is assigned again."""
        seen, waiting = {_EXIT}, [start, *self._handlers]
        while waiting:
            if (i := waiting.pop()) in seen:
                continue
            seen.add(i)
            item = self.items[i]
            if isinstance(arg := getattr(item, "arg", None), Ending) and name in arg.names:
                return True
            if not (isinstance(item, Instr) and "_FAST" in item.name and item.arg == name):
                waiting += self._next(i)
            elif item.name != "STORE_FAST":
                return True
        return False

    def extracted(self, region: Region, bound: Sequence[str], ending: Sequence[Instr]) -> Bytecode:
        """A function of the stack's values, the condition and the `bound` variables, with `ending` at the join.

        It has no handlers: an arm that raises is left to a guard.
        """
        source, stack = self._program, [f".stack{i}" for i in range(region.taken + 1)]
        program = Bytecode()
        program.name, program.qualname, program.filename = source.name, source.qualname, source.filename
        program.first_lineno, program.flags = source.first_lineno, inspect.CO_OPTIMIZED | inspect.CO_NEWLOCALS  # type: ignore[assignment]
        program.argnames, program.freevars = [*stack, *bound], [cell.name for cell in region.cells]
        program.argcount = len(program.argnames)
        steps: list[Any] = [("COPY_FREE_VARS", len(region.cells))] if region.cells else []
        steps += [("RESUME", 0), *[("LOAD_FAST", name) for name in stack], ("JUMP_FORWARD", entry := Label())]
        program.extend(Instr(*step, location=self.items[region.branch].location) for step in steps)
        for i in sorted([*region.members, *([] if region.join is None else [region.join])]):
            item = self.items[i]
            program.extend([entry] * (i == region.branch) + [item] * isinstance(item, Label))
            if i == region.join:
                program.extend(ending)
            elif isinstance(item, Instr):
                program.append(_moved(item))
        return program


def _reach(item: Instr, before: int, after: int) -> int:
    """The depth of the stack beneath the lowest value that an instruction touches, where that matters."""
    arg: Any = item.arg
    if item.name in ("SWAP", "COPY"):
        return int(before - arg)
    if item.name in _COLLECTORS:
        return int(after - arg)
    if item.name in ("FOR_ITER", "RETURN_VALUE"):
        return before - 1
    leaves_result = item.name.startswith(("CALL", "BINARY_", "UNARY_", "COMPARE_OP"))
    return after - leaves_result


def _moved(item: Instr) -> Instr:
    """An instruction for the new function, in which each cell is free and any variable may be unbound."""
    item = item.copy()
    if isinstance(item.arg, CellVar):
        item.arg = FreeVar(item.arg.name)
    elif item.name == "LOAD_FAST" and type(item.arg) is str and VERSION >= (3, 12):
        item.name = "LOAD_FAST_CHECK"
    return item
