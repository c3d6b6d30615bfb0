"""What a run read from outside: from closures, globals, attributes and the objects that those hold.

An object that is only asked for an attribute or a dict's entry is watched in just that. One that goes anywhere else
is watched as a whole. To tell them apart, each load of an object counts as a use, and each such access takes one back.
So a history that is only appended to, or a counter that is only raised, does not count as read.
"""

from __future__ import annotations

import enum
import functools
import logging
import sys
import types
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from anydiff._numpy.escapes import ABSENT
from anydiff._numpy.memory import Shadow, owner_of
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.recording import snapshots
from anydiff._numpy.recording.snapshots import Check
from anydiff._numpy.values import INERT
from anydiff._values.frames import origin, running_line

_FIXED = (enum.Enum, np.dtype, np.ufunc, np.generic, slice, types.CodeType, logging.Logger, type(np.sum))
_CONTAINERS = (list, tuple, dict, functools.partial, types.MethodType)
_DEEPEST = 12


class Read(NamedTuple):
    name: str
    check: Check
    was_unset: bool = False
    """Whether it held what stands for "not yet", so that a change to it may be the last."""


def _is_unset(value: Any) -> bool:
    return (
        value is None or value is ABSENT or type(value) is bool or (type(value) in (list, dict) and not value)
    )


def _module_of(value: Any) -> Any:
    return sys.modules.get(getattr(value, "__module__", None) or "") or {}


def _can_change(value: Any) -> bool:
    cls = type(value)
    if cls is type or isinstance(value, type):
        return snapshots.is_users(_module_of(value))
    if cls in INERT or cls is Proxy or value is ABSENT or isinstance(value, _FIXED):
        return False
    if cls is types.BuiltinFunctionType:
        return not isinstance(value.__self__, (types.ModuleType, type(None)))
    if cls is types.FunctionType:
        return snapshots.is_users(value.__globals__)
    return snapshots.is_users(value) if cls is types.ModuleType else True


class _Outside:
    """An object from outside the run, as it was when first met."""

    def __init__(self, value: Any, name: str) -> None:
        self.value, self.uses = value, 0
        self.whole = Read(name, snapshots.of(value), _is_unset(value) or _has_unset(value))
        self.parts = [part for part in snapshots.parts(value) if _can_change(part)]


def _has_unset(value: Any) -> bool:
    """A library's object may fill a cache when it is first used."""
    is_data = isinstance(value, (np.ndarray, list, dict)) or snapshots.is_generator(value)
    return not is_data and hasattr(value, "__dict__") and origin(type(value).__module__) == "library"


class Reads:
    def __init__(self) -> None:
        self._outside: dict[int, _Outside] = {}
        self._reads: dict[Hashable, Read] = {}
        self._deferred: dict[Hashable, Read] = {}
        """Places that were updated, and whose old values matter only if they are read later."""
        self._written: dict[Hashable, Any] = {}

    def meet(self, value: Any, name: str, depth: int = 0) -> None:
        """Note that `value` came from outside."""
        if id(value) in self._outside or not _can_change(value):
            return
        self._outside[id(value)] = outside = _Outside(value, name)
        # The user's own objects, functions and modules show each access. Others' may be changed unseen.
        is_open = isinstance(value, (type, types.FunctionType, types.ModuleType)) or _can_change(type(value))
        if depth < _DEEPEST and (isinstance(value, _CONTAINERS) or not is_open):
            for part in outside.parts:
                self.meet(part, name, depth + 1)

    def meet_cell(self, cell: types.CellType) -> None:
        """What it holds is met when it is read."""
        self.meet(cell, "a closure", _DEEPEST)

    def is_outside(self, value: Any) -> bool:
        return id(value) in self._outside

    def use(self, value: Any) -> None:
        if outside := self._outside.get(id(value)):
            outside.uses += 1

    def take_back(self, value: Any) -> None:
        if (outside := self._outside.get(id(value))) and outside.uses:
            outside.uses -= 1

    def forget(self, array: Any) -> None:
        """`array` is about to be overwritten, so if it has not been used, what it held does not matter."""
        if (outside := self._outside.get(id(array))) and not outside.uses:
            del self._outside[id(array)]

    def read(
        self, container: Any, key: Any, get: Callable[[], Any], name: str, is_update: bool = False
    ) -> None:
        """Note a read of one place in `container`, by `get`."""
        if (place := (id(container), key)) in self._reads:
            return
        if place in self._deferred:
            if not is_update:
                self._reads[place] = self._deferred.pop(place)
        elif place not in self._written:
            value, name = get(), f"`{name}` (read at {running_line().place})"
            is_deferred = is_update and (type(value) in INERT or type(value) is list or value is ABSENT)
            (self._deferred if is_deferred else self._reads)[place] = Read(
                name, snapshots.entry(get), _is_unset(value)
            )
            self.meet(value, name)

    def write(self, container: Any, key: Any) -> None:
        self._written[id(container), key] = (
            container  # It is kept, so that no other object gets its identity.
        )

    def finish(self, shadows: dict[int, Shadow]) -> list[Read]:
        """All that has to stay as it was when the run began. The `shadows` must still be open."""
        reads = [*self._reads.values()]
        used = self._reached([key for key, outside in self._outside.items() if outside.uses])
        for key, outside in self._outside.items():
            array = outside.value if type(outside.value) is np.ndarray else None
            shadow = None if array is None else shadows.get(id(owner_of(array)))
            if shadow is not None:
                reads += _buffer(shadow, outside.whole.name, key in used)
            elif key in used:
                reads.append(outside.whole)
        return reads

    @staticmethod
    def whole(value: Any, name: str) -> list[Read]:
        """For `value` and all that it leads to, as they are now."""
        other = Reads()
        other.meet(value, name)
        return [other._outside[key].whole for key in other._reached([*other._outside][:1])]

    def _reached(self, keys: list[int]) -> set[int]:
        depths = dict.fromkeys(keys, 0)
        for key in keys:
            outside = self._outside[key]
            for part in outside.parts if depths[key] < _DEEPEST else ():
                self.meet(part, outside.whole.name)
                if id(part) not in depths:
                    depths[id(part)] = depths[key] + 1
                    keys.append(id(part))
        return set(keys)


def _buffer(shadow: Shadow, name: str, was_used: bool) -> list[Read]:
    """For an array that traced values were written into: only the entries that were read before that matter."""
    was_read = shadow.was_read | was_used
    if np.any(was_read & shadow.was_written()):
        return [Read(name, lambda _: False)]
    return [Read(name, snapshots.entries(shadow.real, was_read, shadow.before))] if was_read.any() else []
