"""A callback as a template and a list of numbers, from which a copy can be built at any other numbers."""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from anydiff._numpy.proxy import ARRAY, SCALAR
from anydiff._protocol.rule import Indices

ORIGINAL = "__anydiff_original__"
"""A copy of a module or its globals names the original, so that solvers within solvers meet one template again."""


@dataclasses.dataclass(frozen=True)
class Static:
    """A part of the template, even if it holds numbers."""

    value: Any


class Same:
    """An object that is kept as it is, and compared by identity."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is Same and other.value is self.value


class Step(NamedTuple):
    """`make(static, *parts)`, where the parts are what earlier steps made. With no `make`, it takes a number."""

    make: Callable[..., Any] | None
    static: Any
    parts: Indices = ()


class Template:
    """How to build a callback from its numbers. Equal templates are one object."""

    def __init__(self, steps: tuple[Step, ...], root: int) -> None:
        self.steps, self.root = steps, root
        # A compiled call builds it for every solve, so what is the same each time is made here.
        self._shared = [step.make(step.static) if step.make in (kept, constant) else None for step in steps]
        self._fresh = [(i, *step) for i, step in enumerate(steps) if step.make not in (kept, constant)]

    def kept(self) -> list[Any]:
        """The objects that it does not copy."""
        made = [self._shared[i] for i, step in enumerate(self.steps) if step.make is kept]
        made += [step.static[1].value for step in self.steps if step.make is kept_method]
        inner = [step.static[0] for step in self.steps if step.make is captured]
        return made + [each for template in inner for each in template.kept()]

    def objects(self, values: Sequence[Any]) -> list[Any]:
        made = self._shared.copy()
        get = made.__getitem__
        for i, make, static, parts in self._fresh:
            if make is None:
                a, kind = values[static[0]], static[1]
                made[i] = a[...].copy() if kind == ARRAY else a[()] if kind == SCALAR else a.item()
            else:
                made[i] = make(static, *map(get, parts))
        return made

    def build(self, values: Sequence[Any]) -> Any:
        return self.objects(values)[self.root]


interned = functools.lru_cache(maxsize=128)(Template)


class Captured(NamedTuple):
    """A template with its numbers, as arrays or proxies. The `active` ones, end to end, are its parameters `p`."""

    template: Template
    values: Sequence[Any]
    active: Indices = ()

    @property
    def p(self) -> Any:
        parts = [self.values[i].reshape(-1) for i in self.active]
        return (
            parts[0] if len(parts) == 1 and parts[0].dtype == float else np.concatenate([np.zeros(0), *parts])
        )

    @property
    def size(self) -> int:
        return sum([self.values[i].size for i in self.active])

    @property
    def keywords(self) -> tuple[str, ...]:
        """Those of a partial function, without building it."""
        return self.template.steps[self.template.root].static[1]  # type: ignore[no-any-return]

    def build(self) -> Any:
        return self.template.build(self.values)

    def at(self, p: Any) -> Any:
        """The callback with these parameters."""
        values, start = list(self.values), 0
        for i in self.active:
            shape = values[i].shape
            end = start + math.prod(shape)
            values[i], start = p[start:end].reshape(shape) if shape else p[start], end
        return self.template.build(values)


# What the steps make


def kept(same: Same) -> Any:
    return same.value


def constant(static: tuple[Any, ...]) -> Any:
    return static[-1]


def captured(static: tuple[Template, Indices], *values: Any) -> Captured:
    return Captured(static[0], values, static[1])


def array(static: tuple[bytes, Any, Indices]) -> Any:
    return np.frombuffer(static[0], static[1]).reshape(static[2]).copy()


def complex_number(_: None, real: Any, imaginary: Any) -> Any:
    return real + 1j * imaginary


def sequence(static: tuple[type, tuple[Any, ...], Any]) -> Any:
    return static[0](static[1])


def items(cls: Any, *parts: Any) -> Any:
    return parts if cls is tuple else tuple.__new__(cls, parts)


def empty(static: tuple[Any, Any]) -> Any:
    cls, setting = static
    if cls is collections.deque:
        return cls(maxlen=setting)
    return cls(setting) if cls is collections.defaultdict else cls.__new__(cls)


def cell(_: None) -> types.CellType:
    return types.CellType()


def partial(static: tuple[int, tuple[str, ...]], f: Any, *parts: Any) -> Any:
    count, names = static
    return functools.partial(f, *parts[:count], **dict(zip(names, parts[count:], strict=True)))


def method(_: None, f: Any, this: Any) -> Any:
    return types.MethodType(f, this)


def kept_method(static: tuple[Same, Same]) -> Any:
    return types.MethodType(static[0].value, static[1].value)


def scope(same: Same) -> Any:
    return {**same.value, ORIGINAL: same.value}


def library_scope(same: Same) -> Any:
    return same.value


def function(code: Same, names: Any, defaults: Any, keywords: Any, *cells: Any) -> Any:
    f = types.FunctionType(code.value, names, None, defaults, cells)
    f.__kwdefaults__ = keywords
    return f


def module(same: Same) -> Any:
    copy = types.ModuleType(same.value.__name__)
    vars(copy).update(vars(same.value), **{ORIGINAL: same.value})
    return copy


def record(cls: type, *fields: Any) -> Any:
    return cls(*fields)


def instance(cls: Any) -> Any:
    return cls.__new__(cls)


def append(_: None, container: Any, item: Any) -> None:
    container.append(item)


def set_item(key: Any, container: Any, item: Any) -> None:
    container[key] = item


def set_attribute(name: str, target: Any, item: Any) -> None:
    object.__setattr__(target, name, item)
