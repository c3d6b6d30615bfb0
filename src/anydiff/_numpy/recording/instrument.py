"""The front end's copies of code, with further hooks for a recording. Outside one, the hooks do nothing."""

from __future__ import annotations

import functools
import itertools
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any

from bytecode import Bytecode, Instr, Label
from bytecode.instr import FreeVar

from anydiff._numpy.proxy import PYTHON, Proxy
from anydiff._numpy.recording import arms
from anydiff._numpy.recording.regions import (
    JUMP_IF_FALSE,
    VERSION,
    Ending,
    Flow,
    Region,
    is_branch,
    normalized,
)
from anydiff._numpy.rewrite import Op, Rewriter, applying, instructions, symbol_of
from anydiff._numpy.trace import running

_LOAD_CELL = "LOAD_CLOSURE" if VERSION < (3, 13) else "LOAD_FAST"
_NAMED = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD", "LOAD_FAST", "LOAD_FAST_CHECK")


def _telling(event: str, *details: Any) -> list[Op]:
    """Call the method `event` of the run with the top of the stack, which stays, and with `details`."""

    def hook(value: Any) -> Any:
        if (trace := running.trace) and trace.recording:
            getattr(trace.recording, event)(value, *details)
        return value

    return applying(hook)


def _about(push: Op, event: str, *details: Any) -> list[Op]:
    return [push, *_telling(event, *details), ("POP_TOP",)]


def _about_globals(event: str, *details: Any) -> list[Op]:
    return [("LOAD_CONST", None), *applying(_globals), *_telling(event, *details), ("POP_TOP",)]


def _globals(_: None) -> dict[str, Any]:
    return sys._getframe(1).f_globals


def _identical(operands: tuple[Any, Any]) -> tuple[Any, ...]:
    """The operands of `is`, in reverse. A proxy for one of Python's truth values has to be that very object."""
    if operands[0] is None or operands[1] is None:
        return operands[::-1]
    return tuple(
        a.concrete() if type(a) is Proxy and a.kind == PYTHON and a.dtype.kind in "bi" else a
        for a in operands[::-1]
    )


class Instrumenter(Rewriter):
    def _items(self, program: Bytecode) -> Iterator[Any]:
        flow = Flow(program, items := normalized(program))
        regions = {
            i: region for i, item in enumerate(items) if is_branch(item) and (region := flow.region(i))
        }
        joins = {region.join: Label() for region in regions.values()}
        heads = {target for i, target in flow.targets.items() if target < i}
        updated = _updated(items)
        for i, item in enumerate(items):
            source = (
                next(each for each in (*items[i : i + 8], *items) if isinstance(each, Instr))
                if i in heads
                else item
            )
            if i in heads:
                site, is_for = (program.filename, source.location), source.name == "FOR_ITER"
                entering = _telling("enter_for", site) if is_for else _about(("LOAD_CONST", site), "enter")
                yield from ([*instructions(entering, source)], item)
                yield from [joins[i]] if i in joins else ()
                yield [*instructions(_about(("LOAD_CONST", site), "turn"), source)]
                continue
            yield from [joins[i]] if i in joins else ()
            if not isinstance(item, Instr):
                yield item
                continue
            if region := regions.get(i):
                yield from self._both_arms(flow, region, program.filename, joins[region.join])
            if item.name == "UNARY_NOT" or isinstance(item.arg, Ending):
                yield [
                    *instructions(applying(arms.negated if item.name == "UNARY_NOT" else _with_locals), item)
                ]
                continue
            yield [*instructions(_before(item, items[i - 1], item.location in updated), item)]
            yield item
            if item.name == "PUSH_EXC_INFO":
                yield [*instructions(_telling("handle"), item)]

    def _both_arms(self, flow: Flow, region: Region, file: str, join: Label) -> Iterator[Any]:
        """What comes before a branch, and takes its place if the condition is not known."""
        item, plain = flow.items[region.branch], Label()
        branch = arms.Branch((file, item.location), region, functools.partial(self._extracted, flow, region))
        ops: list[Op] = [("COPY", 1), *applying(branch.is_open), (JUMP_IF_FALSE, plain)]
        ops += [("BUILD_TUPLE", region.taken + 1), *[(_LOAD_CELL, cell) for cell in region.cells]]
        ops += [("BUILD_TUPLE", len(region.cells) + 1), *applying(branch.take_both)]
        if region.join is None:
            ops.append(("RETURN_VALUE",))
        else:
            ops.append(("UNPACK_SEQUENCE", len(region.stored) + region.left))
            ops += [("STORE_FAST", name) for name in region.stored]
            ops.append(("JUMP_FORWARD" if region.join > region.branch else "JUMP_BACKWARD", join))
        yield from ([*instructions(ops, item)], plain)

    def _extracted(self, flow: Flow, region: Region, bound: Sequence[str]) -> types.CodeType:
        """It returns what it leaves on the stack, and its variables."""
        ops: list[Op] = [
            ("BUILD_TUPLE", region.left),
            ("LOAD_CONST", Ending(region.stored)),
            ("RETURN_VALUE",),
        ]
        ending = [*instructions(ops, flow.items[region.branch])]
        return self.finished(flow.extracted(region, bound, ending)).code


def _with_locals(stack: tuple[Any, ...]) -> tuple[Any, dict[str, Any]]:
    return stack, dict(sys._getframe(1).f_locals)


def _updated(items: Sequence[Any]) -> set[Any]:
    """Where the targets of augmented assignments are. Such a target's load and store have the same place."""
    steps = [item for item in items if isinstance(item, Instr) and item.name != "SWAP"]
    pairs = itertools.pairwise(steps)
    return {b.location for a, b in pairs if b.name.startswith("STORE_") and symbol_of(a).endswith("=")}


def _before(item: Instr, previous: Any, is_updated: bool) -> list[Op]:
    """What tells the run of an instruction."""
    name, arg = item.name, item.arg
    word = arg[1] if isinstance(arg, tuple) and name.startswith("LOAD_") and name != "LOAD_CONST" else arg
    if is_branch(item):
        return applying(bool)
    if name in ("LOAD_GLOBAL", "LOAD_NAME"):
        # The front end's own hook does not see a global that is about to be called.
        return _about_globals("read_entry", word, is_updated, isinstance(arg, tuple) and arg[0])
    if name == "STORE_GLOBAL":
        return _about_globals("write", arg)
    if name in ("LOAD_DEREF", "STORE_DEREF") and isinstance(arg, FreeVar):
        event = ("read_cell", arg.name, is_updated) if name == "LOAD_DEREF" else ("write", "cell_contents")
        return _about((_LOAD_CELL, arg), *event)
    if name in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"):
        return _telling("read_attribute", word, is_updated)
    if name == "STORE_ATTR":
        return _telling("write_attribute", arg)
    if symbol_of(item) == "[]":
        return [("COPY", 2), ("COPY", 2), *_about(("BUILD_TUPLE", 2), "read_item", is_updated)]
    if name == "BINARY_SLICE":
        return [("COPY", 3), ("LOAD_CONST", ...), *_about(("BUILD_TUPLE", 2), "read_item", is_updated)]
    if name == "STORE_FAST" and getattr(previous, "name", "") in _NAMED:
        return _telling("name")
    if name in ("DELETE_SUBSCR", "DELETE_ATTR", "DELETE_GLOBAL", "DELETE_DEREF"):
        return _about(("LOAD_CONST", None), "delete")
    if name == "LOAD_SUPER_ATTR" or name.endswith("_NONE"):
        return _telling("name")
    if name == "IS_OP":
        unseen = [*_about(("COPY", 2), "name"), *_telling("name")]
        return [*unseen, ("BUILD_TUPLE", 2), *applying(_identical), ("UNPACK_SEQUENCE", 2)]
    return []
