"""What a recorded run keeps track of. Instrumented code calls its methods."""

from __future__ import annotations

import functools
import operator
import os
import sys
import types
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NoReturn

import numpy as np

from anydiff._numpy import calls, escapes
from anydiff._numpy.escapes import ABSENT
from anydiff._numpy.front import FromNumPy
from anydiff._numpy.functions.indexing import setitem
from anydiff._numpy.hooks import hooks
from anydiff._numpy.native import reaches_proxy
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.recording import effects, snapshots
from anydiff._numpy.recording.arms import NeedsGuard
from anydiff._numpy.recording.externals import external
from anydiff._numpy.recording.instrument import Instrumenter
from anydiff._numpy.recording.reads import Read, Reads
from anydiff._numpy.rewrite import Hooks
from anydiff._numpy.steps import Turn
from anydiff._numpy.trace import Trace, running
from anydiff._numpy.values import find, load
from anydiff._program.lessons import FULL_CARE, Lessons
from anydiff._program.recorder import NotRecordable, Recorder
from anydiff._program.rolling import FEWEST_TURNS, Marks
from anydiff._values import tree
from anydiff._values.describe import name_of
from anydiff._values.frames import Line, origin, running_line

_ONLY_ADD = ("append", "appendleft", "extend")


class UsesFramework(NotRecordable):
    """The function has to be compiled on its framework's own arrays."""


class RecordedRun:
    trace: Trace

    def __init__(self, lessons: Lessons) -> None:
        self._care = lessons.care
        self.is_hasty = False
        """Whether it has taken less than full care."""
        self.recorder, self.reads, self.rewriter = Recorder(), Reads(), _INSTRUMENTER
        self.guarded = lessons.guarded
        """The sites of the branches that are left to guards."""
        self.branches: list[Hashable] = []
        """Those of the branches whose arms are running."""
        self.unchanged: list[tuple[snapshots.Check, Hashable]] = []
        """What must hold to the end for a branch to keep both arms."""
        self.late: dict[int, tuple[Any, list[Read]]] = {}
        """What the calls that are made again later can reach."""
        self.unrepeatable: str | None = None
        self.first_draw: Line | None = None
        self._turns: dict[Marks, Turn] = {}
        self._lengths: dict[Hashable, int] = {}
        self._short: set[Hashable] = set()

    def leave_to_guard(self, site: Hashable = None) -> NoReturn:
        self.recorder.abandon(NeedsGuard(site or self.branches[-1]))

    def needs_framework(self, why: str) -> NoReturn:
        self.recorder.abandon(UsesFramework(why))

    def _effect(self) -> None:
        if self.branches:
            self.leave_to_guard()

    # Loops

    def enter_for(self, iterator: Any, site: Hashable) -> None:
        """A short loop is not marked, unless its length changes."""
        length = operator.length_hint(iterator, FEWEST_TURNS)
        if length < FEWEST_TURNS and self._lengths.setdefault(site, length) == length:
            self._short.add(site)
        else:
            self._lengths[site] = -1
            self._short.discard(site)
            self.enter(site)

    def enter(self, site: Hashable) -> None:
        self.recorder.begin(site)

    def turn(self, site: Hashable) -> None:
        if site in self._short or not (ended := self.recorder.turn(site)):
            return
        if self._care >= FULL_CARE:
            return
        # Steps that were taken again across turns would make each turn differ from the last.
        for loop in ended:
            if loop in self._turns:
                self._turns.pop(loop).is_over = True
        running.turn = self._turns[ended[0]] = Turn(is_over=not self._care)
        self.trace.stop_guarding_slices()
        self.is_hasty = True
        if not self._care:
            self.trace.is_hasty, self.trace.has_gaps = True, False

    def in_turns(self, items: Iterable[Any]) -> Iterator[Any]:
        """`items`, for a loop that is not written in Python."""
        site = running_line()
        self.enter_for(iterator := iter(items), site)
        for item in iterator:
            self.turn(site)
            yield item
        self.turn(site)

    # Reads and writes

    def load(self, value: Any) -> None:
        self.reads.use(value)
        if self.branches and isinstance(value, Iterator):
            # An arm must not use up an iterator, other than the one that a comprehension has just been given.
            frame = sys._getframe(2)
            if frame.f_code.co_varnames[:1] != (".0",) or frame.f_locals[".0"] is not value:
                self.leave_to_guard()

    def name(self, value: Any) -> None:
        """For a use that does not look into `value`."""
        self.reads.take_back(value)

    def read_entry(self, names: dict[Any, Any], key: Any, is_update: bool, is_used: bool = False) -> None:
        """Of globals."""
        if snapshots.is_users(names):
            self.reads.read(names, key, functools.partial(names.get, key, ABSENT), key, is_update)
            if is_used:
                self.reads.use(names.get(key))

    def read_cell(self, cell: types.CellType, name: str, is_update: bool) -> None:
        if self.reads.is_outside(cell):
            self.reads.read(cell, "cell_contents", functools.partial(_contents, cell), name, is_update)

    def read_attribute(self, target: Any, name: str, is_update: bool = False) -> None:
        cls, reads = type(target), self.reads
        if cls is Proxy or cls is np.ndarray:
            return
        if cls is types.ModuleType:
            reads.take_back(target)
            self.read_entry(vars(target), name, is_update)
            if target is os and name == "environ":
                reads.meet(os.environ, "os.environ")
            return
        member = getattr(cls, name, ABSENT)
        is_own = name in getattr(target, "__dict__", ()) or isinstance(member, types.MemberDescriptorType)
        is_class = isinstance(target, type)
        is_computed = not is_own and hasattr(type(member), "__get__")
        if is_computed and not isinstance(member, types.FunctionType):
            if isinstance(member, property) and calls.is_users(member.fget):
                reads.take_back(target)  # Its code is watched in its turn.
            if isinstance(member, functools.cached_property) and calls.is_users(member.func):
                reads.take_back(target)
                if reads.is_outside(target):
                    reads.read(target, name, functools.partial(vars(target).get, name, ABSENT), name)
            return
        if reads.is_outside(target) and (is_own or is_class or member is not ABSENT):
            reads.read(target, name, functools.partial(getattr, target, name, ABSENT), name, is_update)
            if not is_computed:  # A method takes its object along.
                reads.take_back(target)
        elif not is_own and member is not ABSENT and calls.is_users(cls):
            reads.read(cls, name, functools.partial(getattr, cls, name, ABSENT), name)

    def read_item(self, operands: tuple[Any, Any], is_update: bool) -> None:
        container, key = operands
        if not self.reads.is_outside(container):
            return
        if type(container) is dict and type(key) in (str, int):
            self.reads.read(
                container, key, functools.partial(container.get, key, ABSENT), str(key), is_update
            )
            if not is_update:
                self.reads.take_back(container)
        elif is_update and (
            type(container) is not list or type(key) is not int or isinstance(container[key], np.ndarray)
        ):
            self.reads.use(container)  # The store takes one use back.

    def write(self, container: Any, key: Any) -> None:
        if self.branches:
            escapes.touch(container)
            # The other arm may leave the old value.
            get = functools.partial(_held_at, container, key)
            if self.reads.is_outside(container) or isinstance(container, dict):
                self.reads.read(container, key, get, str(key), is_update=True)
        self.reads.write(container, key)

    def write_attribute(self, target: Any, name: str) -> None:
        if (
            isinstance(target, np.ndarray)
            or type(getattr(type(target), "__setattr__", None)) is types.FunctionType
        ):
            self._effect()
        self.reads.take_back(target)
        self.write(vars(target) if type(target) is types.ModuleType else target, name)

    def write_item(self, container: Any, key: Any) -> None:
        if not isinstance(container, (np.ndarray, list, dict)):
            self._effect()
            return
        self.reads.take_back(container)
        if type(container) is np.ndarray:
            if not self.branches and (key is ... or (type(key) is slice and key == slice(None))):
                self.reads.forget(container)
        elif type(container) is dict and type(key) in (str, int):
            self.write(container, key)
        elif not isinstance(container, np.ndarray):
            escapes.touch(container)

    def delete(self, _: None) -> None:
        self._effect()

    # Calls

    def calling(self, function: Any, resolved: Callable[..., Any]) -> Callable[..., Any]:
        """What to call for `function`, where the front end would call `resolved`."""
        if type(function) is types.FunctionType and calls.is_users(function):
            return functools.partial(self._call_users, function, resolved)
        if type(function) is functools.partial:
            self.reads.take_back(function)
            for value in (function.func, *function.args, *function.keywords.values()):
                self.reads.use(value)
            return functools.partial(calls.callee(function.func), *function.args, **function.keywords)
        if isinstance(function, type) and calls.is_users(function):
            self.reads.take_back(function)
            return functools.partial(self._construct, resolved)
        is_method = type(function) is types.MethodType and calls.is_users(function.__func__)
        if is_method or not callable(function) or calls.is_users(type(function).__call__):
            if is_method:
                self.reads.take_back(function)
            return resolved
        if isinstance(function, FromNumPy):
            self.reads.take_back(function)
            return calls.callee(function.__wrapped__)
        if getattr(function, "__name__", "") in _ONLY_ADD:
            self.reads.take_back(getattr(function, "__self__", None))

        def call(*args: Any, **kwargs: Any) -> Any:
            if function in (getattr, hasattr) and isinstance(args[1], str):
                self.read_attribute(*args[:2])
            if function is len and calls.is_users(own := getattr(type(args[0]), "__len__", None)):
                return calls.callee(own)(*args)
            if effects.is_unrepeatable(function, args, kwargs):
                self.unrepeatable = f"it calls `{name_of(function)}` at {running_line().place}"
            if self.first_draw is None and effects.may_draw(function):
                self.first_draw = running_line()
            if self.branches:
                self._check_pure(function, args, kwargs)
            if function is sum and args and type(args[0]) in (list, tuple):
                args = self.in_turns(args[0]), *args[1:]
            elif function is map or function is functools.reduce:
                args = args[0], self.in_turns(args[1]), *args[2:]
            value = resolved(*args, **kwargs)
            if hasattr(function, "cache_info"):  # It will give the same object again.
                self.reads.meet(value, f"the result of {name_of(function)}")
            if function is getattr or hasattr(function, "cache_info"):
                self.reads.use(value)
            elif function is isinstance:
                self.reads.take_back(args[0])
            return value

        # These look at their caller's frame.
        is_framed = any(function is each for each in (super, locals, vars, eval, exec, type))
        if function is globals:
            self.unrepeatable = f"it calls `globals` at {running_line().place}"
        return resolved if is_framed or function is globals else call

    def _construct(self, construct: Any, /, *args: Any, **kwargs: Any) -> Any:
        instance = construct(*args, **kwargs)
        if self.branches:  # The arm has made it, so there is nothing to take back.
            self.trace.touched.pop(id(instance), None)
        return instance

    def _check_pure(self, function: Any, args: Any, kwargs: Any) -> None:
        this = getattr(function, "__self__", None)
        if isinstance(this, effects.JOURNALLED):
            escapes.touch(this)
        is_ours = origin(getattr(function, "__module__", None) or "") == "anydiff"  # `external` decides.
        if not (effects.only_computes(function, args, kwargs) or (is_ours and type(this) is not Proxy)):
            self.leave_to_guard()

    def _call_users(self, function: types.FunctionType, resolved: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_installed = (
            origin(function.__globals__.get("__name__") or "", function.__code__.co_filename) != "user"
        )
        if is_installed and not self.branches and not reaches_proxy((args, kwargs, function)):
            return resolved(*args, **kwargs)
        reads, name = self.reads, function.__name__
        is_made_here = self.rewriter(function.__code__) is None and not reads.is_outside(function)
        if not is_made_here:
            for part in ("__code__", "__defaults__", "__kwdefaults__"):
                if getattr(function, part) is not None:
                    reads.read(function, part, functools.partial(getattr, function, part), name)
            for cell in function.__closure__ or ():
                reads.meet_cell(cell)
            reads.use(function.__kwdefaults__)
        reads.take_back(function)
        # Its own loads of those that it names are counted.
        code = function.__code__
        named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        for value in (*args[: code.co_argcount], *(kwargs[key] for key in kwargs if key in named)):
            if type(value) is not np.ndarray:
                reads.take_back(value)
        return calls.rewritten(function)(*args, **kwargs)

    def call_framework(self) -> NoReturn:
        self.needs_framework(f"it calls a framework at {running_line().place}")

    def call_anydiff(self, function: Any, args: Any, kwargs: Any) -> Any:
        """A wrapped function or an operator. It sees the backend's arrays when the program is replayed."""
        others = [
            leaf
            for leaf in tree.flatten((function, args, kwargs))[0]
            if not isinstance(leaf, (np.ndarray, float))
        ]
        others = [leaf for leaf in others if type(leaf) is not Proxy]
        if reaches_proxy(others):
            self.needs_framework(f"a function closes over a traced value at {running_line().place}")
        if find(tree.flatten((args, kwargs))[0]) is None:
            self._effect()
            return function(*args, **kwargs)
        for other in others:
            self.reads.take_back(other)
            if id(other) not in self.late:
                self.late[id(other)] = other, self.reads.whole(other, name_of(other))
        self.check_late(others)
        value = external(self.trace, function, args, kwargs)
        for other in others:  # What the call itself changes is its own business.
            self.late[id(other)][1][:] = [read for read in self.late[id(other)][1] if read.check(True)]
        return value

    def check_late(self, objects: Iterable[Any]) -> None:
        if not all(read.check(False) for each in objects for read in self.late[id(each)][1]):
            self.needs_framework("it changes what a wrapped function reads")

    def special(self, function: Callable[..., Any], name: str) -> Callable[[Any], Any]:
        """A special function on the recorder's arrays. The backend may turn out to have its own."""
        return lambda a: external(self.trace, function, (Proxy(self.trace, a),), {}, name).native

    def before_external(self, is_pure: bool) -> None:
        if not is_pure:
            self._effect()


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _held_at(container: Any, key: Any) -> Any:
    if isinstance(container, dict):
        return container.get(key, ABSENT)
    return _contents(container) if type(container) is types.CellType else getattr(container, key, ABSENT)


def _run() -> RecordedRun | None:
    return running.trace.recording if running.trace else None


def _hooks(plain: Hooks) -> Hooks:
    def loaded(value: Any) -> Any:
        value = load(value)
        if type(value) is not Proxy and (run := _run()):
            run.load(value)
        return value

    def store(operands: Any) -> None:
        value, container, key = operands
        if run := _run():
            run.write_item(container, key)
        if run and run.branches and type(container) is np.ndarray:
            setitem(container, key, value)
        else:
            plain.store(operands)

    def in_place(symbol: str) -> Callable[[Any], Any]:
        def hook(operands: Any) -> Any:
            a = operands[0]
            if type(a) is Proxy or not (run := _run()) or not run.branches:
                return plain.operators[symbol](operands)
            if type(a) is np.ndarray:
                setitem(a, ..., plain.operators[symbol[:-1]](operands))
                return load(a)
            if (hasattr(a, "__ior__") and not isinstance(a, effects.JOURNALLED)) or hasattr(a, "iloc"):
                run.leave_to_guard()
            return plain.operators[symbol](operands)

        return hook

    operators = {
        symbol: in_place(symbol) if symbol.endswith("=") else hook for symbol, hook in plain.operators.items()
    }
    operators["[]"] = lambda operands: loaded(plain.operators["[]"](operands))
    return plain._replace(
        load=loaded,
        attribute=lambda operands: loaded(plain.attribute(operands)),
        store=store,
        operators=operators,
    )


_INSTRUMENTER = Instrumenter(_hooks(hooks(calls.callee)))
