"""What a solver's callback stores, such as a count or its last result, while it runs as a copy."""

from __future__ import annotations

import collections
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from anydiff._numpy.escapes import contents_of, put, touch
from anydiff._numpy.functions.indexing import setitem
from anydiff._solvers import template as make
from anydiff._solvers.template import Template

_MUTABLE = (make.empty, make.cell, make.scope, make.module, make.instance, make.sequence, make.array, None)


class Copy:
    def __init__(self, template: Template, values: Sequence[Any]) -> None:
        self._objects = template.objects(values)
        self.root = self._objects[template.root]
        self._before = {
            i: _state(a)
            for i, (a, step) in enumerate(zip(self._objects, template.steps, strict=True))
            if step.make in _MUTABLE and not isinstance(a, (int, float, np.generic, tuple))
        }

    def _changed(self) -> list[int]:
        return [i for i, before in self._before.items() if _differs(_state(self._objects[i]), before)]

    def has_changed(self) -> bool:
        return bool(self._changed())

    def write_back(self, originals: Sequence[Any], unknown: Any) -> None:
        """Make the same stores in the originals. Their floats get `unknown` added, as they have no derivative."""
        copied = {id(a): originals[i] for i, a in enumerate(self._objects) if originals[i] is not None}

        def marked(item: Any) -> Any:
            if id(item) in copied:
                return copied[id(item)]
            if type(item) in (list, tuple):
                return type(item)(map(marked, item))
            if type(item) is dict:
                return {key: marked(part) for key, part in item.items()}
            is_float = isinstance(item, (float, np.inexact)) or (
                type(item) is np.ndarray and item.dtype.kind in "fc"
            )
            return item + unknown if is_float else item

        for i in self._changed():
            copy, original, before = self._objects[i], originals[i], self._before[i]
            if type(copy) is np.ndarray:
                setitem(original, ..., copy + unknown if copy.dtype.kind in "fc" else copy)
            elif isinstance(copy, (list, collections.deque)):
                old = set(map(id, before))
                items = [
                    item if id(item) in old and id(item) not in copied else marked(item) for item in copy
                ]
                touch(original).clear()
                original.extend(items)
            else:
                target = vars(original) if type(original) is types.ModuleType else original
                stored = {k: marked(a) for k, a in contents_of(copy).items() if before.get(k, self) is not a}
                put(touch(target), contents_of(target) | stored)


def _state(a: Any) -> Any:
    return a.tobytes() if type(a) is np.ndarray else contents_of(a)


def _differs(now: Any, before: Any) -> bool:
    if isinstance(now, bytes) or len(now) != len(before):
        return bool(len(now) != len(before) or now != before)
    if isinstance(now, dict):
        now, before = now.values(), before.values()
    return any(a is not b for a, b in zip(now, before, strict=True))
