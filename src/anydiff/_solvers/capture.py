"""Taking a callback apart into a template and its numbers.

The numbers are whatever it can read: from closures, defaults, globals, attributes and containers. A solver's
derivative runs it later, when the originals may have moved on.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import inspect
import types
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from anydiff._numpy.native import reaches_proxy
from anydiff._numpy.proxy import ARRAY, PYTHON, SCALAR, Proxy
from anydiff._numpy.rewrite import original_code
from anydiff._numpy.trace import running
from anydiff._numpy.values import INERT, array, find
from anydiff._solvers import template as make
from anydiff._solvers.members import (
    attributes_of,
    bases_of,
    is_data,
    is_ours,
    is_users,
    members_of,
    names_in,
    parts_of,
)
from anydiff._solvers.template import Captured, Same, Static, Step, interned

_MOST_ENTRIES = 64
"""A constant array or list with more is a part of the template, and none of its numbers."""
_READ_ANY_NAME = frozenset(
    "getattr hasattr vars __dict__ attrgetter asdict astuple replace copy deepcopy eval format globals".split()  # noqa: SIM905
)
_NOT_RUN = ("__init__", "__post_init__", "__repr__", "__str__", "__eq__", "__hash__")
"""The special methods that name every attribute, and that a callback has no use for."""
_PLAIN_CONSTRUCTORS: tuple[Any, ...] = (object.__new__, types.SimpleNamespace.__new__)
_READ_BY_NAME = (make.scope, make.cell, make.instance, make.module, make.function, make.method)
"""A recording watches these only in the places that are read, and anything else as a whole."""


class Capture:
    """A walk through objects. Each call of `add` extends the steps and the numbers of the one before."""

    def __init__(self) -> None:
        self.originals: list[Any] = []
        """What each step makes a copy of."""
        self.uncopied: list[tuple[type, str]] = []
        """The members that a copy would take from the original class, such as properties."""
        self._run = running.trace.recording if running.trace else None
        """A recording has to be told what the callback reads, so that it notices changes."""
        self._steps: list[Step] = []
        self._values: list[Any] = []
        self._seen: dict[int, int] = {}
        self._names: set[str] = set()
        """Those that the code so far mentions. No other attribute or global is copied."""
        # A container is made empty and filled later, which breaks every cycle.
        self._unfilled: collections.deque[tuple[Any, ...]] = collections.deque()
        self._unnamed: list[tuple[int | type, dict[str, Any]]] = []
        """The attributes that are not mentioned so far, of a copy or of a class."""

    def add(self, value: Any) -> Captured:
        root = self._node(value)
        while self._unfilled or self._take_named():
            while self._unfilled:
                container, fill, key, item = self._unfilled.popleft()
                if self._run:
                    self._note_read(self._steps[container].make, self.originals[container], key)
                self._step(None, fill, key, container, self._node(item))
        return Captured(interned(tuple(self._steps), root), list(self._values))

    def _note_read(self, maker: Any, container: Any, key: Any) -> None:
        assert self._run is not None
        if maker is make.scope:
            self._run.read_entry(container, key, False)
        elif maker is make.cell:
            self._run.read_cell(container, "a closure", False)
        elif maker in (make.instance, make.module):
            self._run.read_attribute(container, key)

    def _step(self, original: Any, maker: Callable[..., Any] | None, static: Any, *parts: int) -> int:
        if self._run and maker not in _READ_BY_NAME:
            self._run.reads.use(original)
        self._seen[id(original)] = len(self._steps)
        self._steps.append(Step(maker, static, parts))
        self.originals.append(original)
        return len(self._steps) - 1

    def _kept(self, value: Any) -> int:
        return self._step(value, make.kept, Same(value))

    def _node(self, value: Any) -> int:
        cls = type(value)
        if cls is float or (cls is int and abs(value) < 2**31):
            return self._number(value, np.array(value), PYTHON)
        if cls in INERT and cls is not type:
            if isinstance(value, (np.floating, np.signedinteger)):
                return self._number(value, np.array(value), SCALAR)
            return self._step(None, make.constant, (cls, value))
        if id(value) in self._seen:
            return self._seen[id(value)]
        if cls is Static:
            return self._step(value, make.constant, (value,))
        if cls is Captured:
            return self._step(
                value, make.captured, (value.template, value.active), *map(self._node, value.values)
            )
        if isinstance(value, (tuple, list, dict, collections.deque)):
            return self._container(value)
        if cls in (types.FunctionType, types.MethodType, functools.partial, types.CellType):
            return self._function(value)
        if cls is np.ndarray or find(value) is not None:
            return self._array(value)
        return self._object(value)

    def _number(self, original: Any, a: Any, kind: int) -> int:
        self._values.append(a)
        return self._step(original, None, (len(self._values) - 1, kind, a.shape, a.dtype))

    def _array(self, value: Any) -> int:
        if find(value) is None and value.dtype.hasobject:
            return self._kept(value)
        a = array(value)
        if type(a) is not Proxy:
            if a.dtype.kind in "fi" and a.size <= _MOST_ENTRIES:
                return self._number(value, a.copy(), value.kind if type(value) is Proxy else ARRAY)
            return self._step(value, make.array, (a.tobytes(), a.dtype, a.shape))
        if a.dtype.kind == "c":
            return self._step(value, make.complex_number, None, self._array(a.real), self._array(a.imag))
        return self._number(value, Proxy(a.tracing, a.native, a.dtype), a.kind)  # Later writes miss this one.

    def _container(self, value: Any) -> int:
        cls = type(value)
        if cls in (list, tuple) and len(value) > _MOST_ENTRIES and INERT.issuperset(map(type, value)):
            return self._step(value, make.sequence, (cls, tuple(value), tuple(map(type, value))))
        if isinstance(value, tuple):
            return self._step(value, make.items, cls, *map(self._node, value))
        setting = getattr(value, "default_factory" if cls is collections.defaultdict else "maxlen", None)
        node = self._step(value, make.empty, (cls, setting))
        if isinstance(value, dict):
            self._unfilled += [(node, make.set_item, key, item) for key, item in value.items()]
        else:
            self._unfilled += [(node, make.append, None, item) for item in value]
        if is_users(cls) and hasattr(value, "__dict__") and vars(value) is not value:
            self._unfilled += [(node, make.set_attribute, *pair) for pair in vars(value).items()]
        return node

    def _function(self, f: Any) -> int:
        if type(f) is types.CellType:
            node = self._step(f, make.cell, None)
            with contextlib.suppress(ValueError):  # It is empty.
                self._unfilled.append((node, make.set_attribute, "cell_contents", f.cell_contents))
            return node
        if type(f) is functools.partial:
            parts = map(self._node, (f.func, *f.args, *f.keywords.values()))
            return self._step(f, make.partial, (len(f.args), tuple(f.keywords)), *parts)
        if type(f) is types.MethodType:
            if not (is_users(f.__func__) or is_ours(type(f.__self__)) or reaches_proxy(f)):
                return self._step(f, make.kept_method, (Same(f.__func__), Same(f.__self__)))
            return self._step(f, make.method, None, self._node(f.__func__), self._node(f.__self__))
        if not (is_users(f) or ((f.__closure__ or f.__defaults__) and reaches_proxy(f))):
            return self._kept(f)
        code, scope = original_code(f.__code__), f.__globals__
        self._names.update(names_in(code))
        if self._run and self._run.reads.is_outside(f):
            for cell in f.__closure__ or ():
                self._run.reads.meet_cell(cell)
        if id(scope) not in self._seen:
            self._step(
                scope,
                make.scope if is_users(f) else make.library_scope,
                Same(scope.get(make.ORIGINAL, scope)),
            )
        parts = map(self._node, (f.__defaults__, f.__kwdefaults__, *(f.__closure__ or ())))
        node = self._step(f, make.function, Same(code), self._seen[id(scope)], *parts)
        if is_users(f):
            copy = self._seen[id(scope)]
            self._unfilled += [
                (copy, make.set_item, name, scope[name]) for name in names_in(code) if name in scope
            ]
        self._unfilled += [(node, make.set_attribute, *pair) for pair in vars(f).items()]
        return node

    def _object(self, value: Any) -> int:
        cls = type(value)
        if cls is types.ModuleType and is_users(value):
            node = self._step(value, make.module, Same(getattr(value, make.ORIGINAL, value)))
            self._unnamed.append((node, dict(vars(value))))
            return node
        if isinstance(value, type):
            if is_users(value):
                self._unnamed.append((value, dict(members_of(value))))
            return self._kept(value)
        if is_ours(cls) and dataclasses.is_dataclass(value):
            fields = [self._node(getattr(value, field.name)) for field in dataclasses.fields(value)]
            return self._step(value, make.record, cls, *fields)
        is_own = cls is types.SimpleNamespace or all(map(is_users, bases_of(cls)))
        if not (is_own or reaches_proxy(value)) or cls.__new__ not in _PLAIN_CONSTRUCTORS:
            return self._kept(value)
        node, attributes = self._step(value, make.instance, cls), dict(attributes_of(value))
        if not is_own:
            self._unfilled += [(node, make.set_attribute, *pair) for pair in attributes.items()]
        members = {name: m for name, m in members_of(cls) if name not in attributes and name not in _NOT_RUN}
        # A copied method reads copied globals. As an attribute, it takes the place of the class's own.
        shadowing = {
            name: types.MethodType(m, value) if type(m) is types.FunctionType else m
            for name, m in members.items()
            if hasattr(value, "__dict__")
            and (type(m) is types.FunctionType or is_data(m))
            and name[:2] != "__"
        }
        members = {name: m for name, m in members.items() if name not in shadowing}
        self._unnamed += [(node, {**shadowing, **attributes} if is_own else shadowing), (cls, members)]
        return node

    def _take_named(self) -> bool:
        """Go on to the attributes that the code has come to mention. Returns whether there were any."""
        takes_any, is_new = not self._names.isdisjoint(_READ_ANY_NAME), False
        for owner, attributes in list(self._unnamed):
            is_copy = isinstance(owner, int)
            takes_all = takes_any and not (isinstance(owner, int) and self._steps[owner].make is make.module)
            for name in list(attributes):
                if name in self._names or takes_all or (not is_copy and name.startswith("__")):
                    item, is_new = attributes.pop(name), True
                    if isinstance(owner, int):
                        self._unfilled.append((owner, make.set_attribute, name, item))
                    else:  # It stays on its class, but may name further attributes.
                        self.uncopied.append((owner, name))
                        for part in parts_of(item):
                            self._node(part)
        return is_new


def fingerprint(members: Iterable[tuple[type, str]]) -> Hashable:
    """All that these members of classes can read, by value. It is `None` if that includes a traced value."""
    template, values, _ = Capture().add([parts_of(inspect.getattr_static(*member)) for member in members])
    return None if find(values) is not None else (template.steps, *[a.tobytes() for a in values])
