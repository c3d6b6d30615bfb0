"""Taking proxies back out of the objects that outlive a run."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import types
from typing import Any

import numpy as np

from anydiff._numpy.proxy import Proxy
from anydiff._numpy.trace import Trace, running
from anydiff._numpy.values import INERT, is_sparse

CONTAINERS = (list, dict, collections.deque)
ABSENT = object()
_MAX_DEPTH = 6


def touch(container: Any) -> Any:
    """Note that `container`, an object, dict, list or closure cell, is about to be written to."""
    trace = running.trace
    if trace is not None and id(container) not in trace.touched and type(container) is not Proxy:
        trace.touched[id(container)] = container, contents_of(container)
    return container


def touch_within(container: Any) -> None:
    """`touch`, also for the list or dict in which an object such as a queue keeps its items."""
    for part in (touch(container), *getattr(container, "__dict__", {}).values()):
        if isinstance(part, CONTAINERS):
            touch(part)


def contents_of(container: Any) -> Any:
    if type(container) is np.ndarray:
        return dict(np.ndenumerate(container)) if container.dtype.hasobject else {}
    if isinstance(container, (list, collections.deque)):
        return list(container)
    if isinstance(container, dict):
        return dict(container)
    if isinstance(container, types.CellType):
        with contextlib.suppress(ValueError):
            return {"cell_contents": container.cell_contents}
        return {}
    contents = dict(getattr(container, "__dict__", {}))
    for cls in type(container).__mro__[:-1]:
        for name in vars(cls) if "__slots__" in vars(cls) else ():
            if isinstance(vars(cls)[name], types.MemberDescriptorType) and hasattr(container, name):
                contents[name] = getattr(container, name)
    return contents


def put(container: Any, contents: Any) -> None:
    """The inverse of `contents_of`."""
    if isinstance(contents, list):
        container.clear()
        container.extend(contents)
        return
    now = contents_of(container)
    for key in {**now, **contents}:
        if (value := contents.get(key, ABSENT)) is not now.get(key, ABSENT):
            _set(container, key, value)


def undo(touched: dict[int, tuple[Any, Any]]) -> None:
    """Give each container what it held before it was touched."""
    for container, before in touched.values():
        put(container, before)


def restore(trace: Trace) -> None:
    """Replace each stored proxy by its NumPy value. While compiling it has none, and the write is undone."""
    # The ids of the objects that have lost an attribute. Lists come last, so that none keeps such a new record.
    incomplete = set()
    for container, before in sorted(trace.touched.values(), key=lambda pair: isinstance(pair[1], list)):
        if is_sparse(container):
            if _plain(container, trace) is ABSENT:  # Its indices go back with its values.
                put(container, before)
            continue
        now = contents_of(container)
        if isinstance(now, list):
            if not INERT.issuperset(map(type, now)):
                old = set(map(id, before))
                items = [item if id(item) in old else _plain(item, trace) for item in now]
                undone = any(
                    item is ABSENT or id(item) in incomplete for item in items if id(item) not in old
                )
                container.clear()
                container.extend(before if undone else items)
            continue
        for key, item in now.items():
            if item is not before.get(key, ABSENT) and (value := _plain(item, trace)) is not item:
                _set(container, key, before.get(key, ABSENT) if value is ABSENT else value)
                if value is ABSENT:
                    incomplete.add(id(container))


def _set(container: Any, key: Any, value: Any) -> None:
    if type(container) is np.ndarray:
        container[key] = value
        return
    if not isinstance(container, (dict, type)) and key in getattr(container, "__dict__", ()):
        container = vars(container)
    if isinstance(container, dict):
        container.pop(key) if value is ABSENT else container.update({key: value})
        return
    # A class's own `__setattr__` has seen this write already.
    base: Any = next(cls for cls in (type, object) if isinstance(container, cls))
    base.__delattr__(container, key) if value is ABSENT else base.__setattr__(container, key, value)


def _plain(value: Any, trace: Trace, depth: int = 0) -> Any:
    cls: Any = type(value)
    if cls is Proxy:
        if value.tracing is not trace:
            return value
        if (real := getattr(value, "real_array", None)) is not None:
            return real
        if (sample := value.sample()) is not None:
            return sample
        trace.contact.undid_store = True
        return ABSENT
    if depth > _MAX_DEPTH:
        return value
    if is_sparse(value):
        rows = value.data.tolist() if value.format == "lil" else None
        return ABSENT if _plain([vars(value), rows], trace) is ABSENT else value
    is_record = cls is types.SimpleNamespace or (dataclasses.is_dataclass(cls) and hasattr(value, "__dict__"))
    container = vars(value) if is_record else value
    if not isinstance(container, (list, tuple, dict, collections.deque)):
        return value
    old = list(container.values() if isinstance(container, dict) else container)
    new = [item if type(item) in INERT else _plain(item, trace, depth + 1) for item in old]
    if any(item is ABSENT for item in new):
        return ABSENT
    if all(a is b for a, b in zip(old, new, strict=True)):
        return value
    if isinstance(container, tuple):
        return tuple.__new__(cls, new)
    for key, item in zip(
        list(container) if isinstance(container, dict) else range(len(new)), new, strict=True
    ):
        container[key] = item
    return value
