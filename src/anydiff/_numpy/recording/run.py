"""A recorded run, which sees each call, and the hooks of the code that it runs."""

from __future__ import annotations

import contextlib
import functools
import inspect
import traceback
import types
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np

from anydiff._numpy import calls, escapes
from anydiff._numpy.front import FromNumPy
from anydiff._numpy.functions.indexing import setitem
from anydiff._numpy.hooks import hooks
from anydiff._numpy.native import reaches_proxy
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.recording import effects
from anydiff._numpy.recording.accesses import Accesses
from anydiff._numpy.recording.externals import external
from anydiff._numpy.recording.instrument import Instrumenter
from anydiff._numpy.rewrite import Hooks, original_code
from anydiff._numpy.trace import running
from anydiff._numpy.values import find, load
from anydiff._program.recorder import NotRecordable
from anydiff._values import tree
from anydiff._values.describe import name_of
from anydiff._values.frames import Line, origin, running_line

_ONLY_ADD = ("append", "appendleft", "extend")
_ON_SAMPLES = ("anydiff._program", "anydiff._solvers", "anydiff._numpy.recording.externals")
"""The modules that run real code on the values at the point of the recording."""


class RecordedRun(Accesses):
    @property
    def rewriter(self) -> Instrumenter:
        return _INSTRUMENTER

    def calling(self, function: Any, resolved: Callable[..., Any]) -> Any:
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

        self.catching += function is contextlib.suppress  # It is not told where that ends.
        identity = effects.identify(function)

        def call(*args: Any, **kwargs: Any) -> Any:
            if function in (getattr, hasattr) and isinstance(args[1], str):
                self.read_attribute(*args[:2])
            if function is len and calls.is_users(own := getattr(type(args[0]), "__len__", None)):
                return calls.callee(own)(*args)
            if effects.is_unrepeatable(identity, args, kwargs):
                self.unrepeatable = f"it calls `{name_of(function)}` at {running_line().place}"
            if self.catching and effects.makes_errors(identity, args, kwargs):
                self.recorder.abandon(
                    NotRecordable(f"it turns warnings into errors at {running_line().place}")
                )
            if self.first_draw is None and effects.may_draw(identity):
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
        catches = effects.catches(original_code(code))
        self.catching += catches
        try:
            return calls.rewritten(function)(*args, **kwargs)
        finally:
            if not inspect.isgeneratorfunction(function):  # A generator's body has yet to run.
                self.catching -= catches

    def handle(self, error: BaseException) -> None:
        """The function has come to a handler. What the samples raised, other values might not."""
        if isinstance(error, Exception) and error.__traceback__ and error is not self.trace.guarded_error:
            (own, line), *deeper = traceback.walk_tb(error.__traceback__)
            if any(frame.f_globals.get("__name__", "").startswith(_ON_SAMPLES) for frame, _ in deeper):
                place = Line(own.f_code.co_filename, line, own.f_code.co_name).place
                self.unrepeatable = f"it catches a {type(error).__name__} from {place}"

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
        self.may_catch_call |= bool(self.catching)
        if not is_pure:
            self._effect()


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
