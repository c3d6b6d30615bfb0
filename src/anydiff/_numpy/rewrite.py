"""Copies of code objects in which calls, operators, loads and stores pass through hooks.

NumPy's dispatch protocols do not see `np.array([x[0], 1.0])`, `float(x)` or `zeros[i] = x`, and patching
NumPy would show in other threads. A copy needs no source, and shares the original's globals and closure.
"""

from __future__ import annotations

import dis
import sys
import types
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from bytecode import Bytecode, Instr

_VERSION = sys.version_info[:2]
_OPTIMIZED = 1  # The flag that functions have and class bodies lack.
_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
_LOADS = ("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_DEREF", "LOAD_NAME")
_PAIRS = {
    "LOAD_FAST_LOAD_FAST": "LOAD_FAST",
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": "LOAD_FAST",
    "STORE_FAST_LOAD_FAST": "STORE_FAST",
}
_SYMBOLS = [symbol for _, symbol in dis._nb_ops]  # type: ignore[attr-defined]

Op = tuple[Any, ...]
"""The name and argument of a new instruction, or the original instruction alone."""


class Hooks(NamedTuple):
    """Functions of one argument, a tuple where there are several operands."""

    load: Callable[[Any], Any]
    callee: Callable[[Any], Any]
    attribute: Callable[[Any], Any]
    assigned: Callable[[Any], Any]
    """Sees an object whose attribute is about to be set, and returns what to set it on."""
    store: Callable[[Any], Any]
    iterable: Callable[[Any], Any]
    operators: Mapping[str, Callable[[Any], Any]]
    """By symbol, such as `"+="`, with `"[]"` for subscripts and `"neg"` for the unary minus."""


class Rewritten(NamedTuple):
    code: types.CodeType
    assigns_outside: bool
    """Whether it assigns to a global or nonlocal name."""


_originals: weakref.WeakValueDictionary[int, types.CodeType] = weakref.WeakValueDictionary()


def original_code(code: types.CodeType) -> types.CodeType:
    """The code as it was written, of a function that rewritten code has defined."""
    return _originals.get(id(code), code)


class Rewriter:
    def __init__(self, hooks: Hooks) -> None:
        self._load = applying(hooks.load)
        self._callee = applying(hooks.callee)
        self._attribute = applying(hooks.attribute)
        self._assigned = applying(hooks.assigned)
        self._store = applying(hooks.store)
        self._iterable = applying(hooks.iterable)
        self._operators = {symbol: applying(hook) for symbol, hook in hooks.operators.items()}
        # By identity, because code objects from different files can compare equal. `None` marks a copy.
        self._known: dict[int, tuple[weakref.ref[types.CodeType], Rewritten | None]] = {}

    def __call__(self, code: types.CodeType) -> Rewritten | None:
        """The copy of `code`, or `None` if it is one already."""
        known = self._known.get(id(code))
        if known is not None:
            return known[1]
        result = self.finished(Bytecode.from_code(code))
        self._remember(result.code, None)
        self._remember(code, result)
        _originals[id(result.code)] = code
        return result

    def _remember(self, code: types.CodeType, result: Rewritten | None) -> None:
        key, known = id(code), self._known
        known[key] = weakref.ref(code, lambda _: known.pop(key, None)), result

    def _items(self, program: Bytecode) -> Iterator[Any]:
        """What to rewrite. A list among them holds instructions that are to stay as they are."""
        return iter(program)

    def finished(self, program: Bytecode) -> Rewritten:
        items: list[Any] = []
        assigns = False
        for item in self._items(program):
            if not isinstance(item, Instr):
                items += item if isinstance(item, list) else [item]
                continue
            arg: Any = item.arg
            assigns |= item.name == "STORE_GLOBAL" or (
                item.name == "STORE_DEREF" and arg.name in program.freevars
            )
            if isinstance(arg, types.CodeType) and arg.co_flags & _OPTIMIZED and (inner := self(arg)):
                item.arg, assigns = inner.code, assigns or inner.assigns_outside
            if item.name in _CALLS:
                self._insert_callee(items, item)
            items.extend(instructions(self._replacement(item), item))
        program[:] = items
        return Rewritten(program.to_code(), assigns)

    def _replacement(self, item: Any) -> list[Op]:
        name, arg = item.name, item.arg
        same: Op = (item,)
        if name in _LOADS or (name == "LOAD_GLOBAL" and not arg[0]):
            return [same, *self._load]
        if name in _PAIRS:
            first = self._load if _PAIRS[name] == "LOAD_FAST" else []
            return [(_PAIRS[name], arg[0]), *first, ("LOAD_FAST", arg[1]), *self._load]
        if name in ("LOAD_ATTR", "LOAD_METHOD"):
            is_method, attribute = arg if isinstance(arg, tuple) else (name == "LOAD_METHOD", arg)
            return [("LOAD_CONST", attribute), ("BUILD_TUPLE", 2), *self._attribute, *_null(is_method)]
        if name == "LOAD_SUPER_ATTR":
            return [(name, (False, *arg[1:])), *_null(arg[0])]
        if name == "UNARY_NEGATIVE":
            return self._operators["neg"]
        if name == "GET_ITER":
            return [*self._iterable, same]
        if name == "STORE_ATTR":
            return [*self._assigned, same]
        cut: list[Op] = [("BUILD_SLICE", 2)] if name.endswith("_SLICE") else []
        if name in ("BINARY_OP", "BINARY_SUBSCR", "BINARY_SLICE"):
            return [*cut, ("BUILD_TUPLE", 2), *self._operators[symbol_of(item) or "[]"]]
        if name in ("STORE_SUBSCR", "STORE_SLICE"):
            return [*cut, ("BUILD_TUPLE", 3), *self._store, ("POP_TOP",)]
        return [same]

    def _insert_callee(self, items: list[Any], call: Any) -> None:
        """Pass the callable, which lies on the stack beneath the arguments, through its hook."""
        at = len(items)
        while getattr(items[at - 1], "name", "") in ("PRECALL", "KW_NAMES"):
            at -= 1
        if call.name == "CALL_FUNCTION_EX":
            above = 2 if _VERSION >= (3, 14) else 1 + (call.arg & 1)
        else:
            above = call.arg + (call.name == "CALL_KW")
        if _VERSION >= (3, 13):
            above += 1
        elif not above and _applies_decorator(items[at - 1], call):
            return
        swap: list[Op] = [("SWAP", above + 1)] if above else []
        items[at:at] = instructions([*swap, *self._callee, *swap], call)


def _applies_decorator(previous: Any, call: Any) -> bool:
    """Before Python 3.13, such a call has its argument, from a later line, in the callable's place."""
    return bool(
        isinstance(previous, Instr) and (previous.lineno or 0) > (call.location.end_lineno or call.lineno)
    )


def symbol_of(item: Any) -> str:
    """Such as `"+="`, with `"[]"` for a subscript, if the instruction is an operator on two operands."""
    return _SYMBOLS[item.arg] if item.name == "BINARY_OP" else "[]" if item.name == "BINARY_SUBSCR" else ""


def applying(hook: Callable[[Any], Any]) -> list[Op]:
    """Replace the top of the stack by `hook(top)`. A subscript, unlike a call, is alike in every version."""
    subscriptable = type("Hook", (), {"__getitem__": staticmethod(hook), "__slots__": ()})()
    subscript = ("BINARY_OP", _SYMBOLS.index("[]")) if "[]" in _SYMBOLS else ("BINARY_SUBSCR",)
    return [("LOAD_CONST", subscriptable), ("SWAP", 2), subscript]


def _null(wanted: bool) -> list[Op]:
    """Mark the top of the stack as a callable that takes no `self`."""
    if not wanted:
        return []
    return [("PUSH_NULL",)] if _VERSION >= (3, 13) else [("PUSH_NULL",), ("SWAP", 2)]


def instructions(ops: list[Op], source: Any) -> Iterator[Any]:
    return (source if op[0] is source else Instr(*op, location=source.location) for op in ops)
