"""The arguments of one call, split into arrays and a template that rebuilds them."""

from __future__ import annotations

import enum
import functools
import types
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from anydiff._framework import Array, Arrays
from anydiff._values import tree
from anydiff._values.arrays import framework_of
from anydiff._values.layout import Layout, flatten_around_arrays, read_input
from anydiff._values.leaves import as_array, as_constant, is_scalar_list
from anydiff.errors import UnsupportedInputError


class Template(NamedTuple):
    """A call's arguments with the arrays taken out: first `x`'s differentiated ones, then the constants."""

    x: Layout
    structures: tuple[tree.Structure, ...]
    """Of each argument after `x`, the keywords last."""
    leaves: tuple[tuple[Any, ...], ...]
    slots: tuple[tuple[int, int], ...]
    """For each array outside `x`: which argument, and which leaf of it."""
    keywords: tuple[str, ...]

    def bind(self, arrays: Arrays) -> tuple[Any, Sequence[Any], dict[str, Any]]:
        """`(x, args, kwargs)` with `arrays` in their places."""
        if not self.structures:
            return self.x.fill(arrays), (), {}
        count = len(self.x.slots)
        leaves = [list(group) for group in self.leaves]
        for (argument, leaf), a in zip(self.slots, arrays[count:], strict=True):
            leaves[argument][leaf] = a
        values = list(map(tree.unflatten, self.structures, leaves))
        positional = len(values) - len(self.keywords)
        kwargs = dict(zip(self.keywords, values[positional:], strict=True))
        return self.x.fill(arrays[:count]), values[:positional], kwargs

    def statics(self) -> list[Any]:
        """The leaves that compilation would freeze."""
        return [leaf for group in (self.x.leaves, *self.leaves) for leaf in group if leaf is not None]

    def key(self, arrays: Arrays) -> Hashable:
        """Equal for two calls that one compiled function can serve."""
        frozen = tuple(tuple(map(_freeze, group)) for group in (self.x.leaves, *self.leaves))
        kinds = tuple([(type(a), fingerprint(a)) for a in arrays])
        return self.x.structure, self.x.slots, self.structures, self.slots, self.keywords, frozen, kinds


def fingerprint(a: Array) -> Hashable:
    return None if type(a) in (float, complex) else framework_of(a).fingerprint(a)


def read_call(
    x: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None, *, seeded: bool = False, floats: bool = False
) -> tuple[Template, list[Array]]:
    """Split a call. If `seeded`, `args[0]` is a seed. With `floats`, Python's floats are taken out as well."""
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise UnsupportedInputError(f"kwargs= is a {type(kwargs).__name__}.", "Pass a dict of keywords for `<f>`.")
    layout, arrays = read_input(x)
    structures, groups, slots = [], [], []
    for argument, value in enumerate((*args, *kwargs.values()) if kwargs else args):
        is_seed = seeded and argument == 0
        if is_seed:
            leaves, structure = tree.flatten(value, is_scalar_list)
        else:
            leaves, structure = flatten_around_arrays(value, floats=floats)
        for index, leaf in enumerate(leaves):
            a = as_array(leaf) if is_seed else _constant(leaf, floats)
            if a is not None:
                arrays.append(a)
                slots.append((argument, index))
                leaves[index] = None
        structures.append(structure)
        groups.append(tuple(leaves))
    return Template(layout, tuple(structures), tuple(groups), tuple(slots), tuple(kwargs or ())), arrays


def _constant(leaf: Any, floats: bool) -> Array | None:
    if type(leaf) in (float, complex):
        return leaf if floats else None
    # NumPy's integers serve as sizes and axes, just as Python's do.
    return None if isinstance(leaf, (np.integer, np.bool_)) else as_constant(leaf)


class Frozen:
    """A base for anydiff's own objects that a compiled function may hold on to."""


_IMMUTABLE = (
    *(type(None), int, float, complex, str, bytes, range, slice, type(...), enum.Enum, np.generic, np.dtype),
    *(type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, np.ufunc, Frozen),
)


def is_frozen(value: Any) -> bool:
    """Whether a compiled function can tell, from `Template.key`, that `value` has changed."""
    if isinstance(value, types.BuiltinMethodType | types.MethodType):
        return is_frozen(value.__self__) and not isinstance(value.__self__, (list, dict))
    if isinstance(value, _IMMUTABLE):
        return True
    if isinstance(value, functools.partial):
        return is_frozen((value.func, value.args, value.keywords))
    leaves, structure = _parts(value)
    if structure is not None:
        is_model = getattr(getattr(value, "__dataclass_params__", None), "frozen", True) is False
        return not is_model and all(map(is_frozen, leaves))
    # A compiled or decorated function is as fixed as the one inside it.
    if callable(value) and isinstance(getattr(value, "__wrapped__", None), types.FunctionType):
        return True
    return type(value).__hash__ is not object.__hash__ and _hash(value) is not None and not _is_array(value)


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__")


def _parts(value: Any) -> tuple[list[Any], tree.Structure]:
    try:
        return tree.flatten(value)
    except ValueError:
        return [value], None


def _hash(value: Any) -> int | None:
    try:
        return hash(value)
    except TypeError:
        return None


def _freeze(value: Any) -> Hashable:
    if value is None:
        return None
    leaves, structure = _parts(value)
    if structure is not None:
        return structure, tuple(map(_freeze, leaves))
    if isinstance(value, slice):
        return slice, value.start, value.stop, value.step
    hashed = None if _is_array(value) and not isinstance(value, np.generic) else _hash(value)
    # The template that is stored with a key keeps its objects alive, so an id is not reused.
    return (type(value), id(value)) if hashed is None else (type(value), hashed, value)
