"""What instrumented code tells a recorded run of its loads and stores."""

from __future__ import annotations

import functools
import os
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from anydiff._numpy import calls, escapes
from anydiff._numpy.escapes import ABSENT
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.recording import snapshots
from anydiff._numpy.recording.state import RunState


class Accesses(RunState):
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


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _held_at(container: Any, key: Any) -> Any:
    if isinstance(container, dict):
        return container.get(key, ABSENT)
    return _contents(container) if type(container) is types.CellType else getattr(container, key, ABSENT)
