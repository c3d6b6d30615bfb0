"""The arguments of one call, split into arrays and a record that rebuilds them."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from anydiff._protocol.arrays import Array, Arrays
from anydiff._protocol.framework import NUMPY
from anydiff._values import tree
from anydiff._values.arrays import framework_of
from anydiff._values.frozen import freeze
from anydiff._values.layout import Layout, flatten_around_arrays, read_input, take_out
from anydiff._values.leaves import as_array, as_constant, is_scalar_list
from anydiff.errors import UnsupportedInputError


class Arguments(NamedTuple):
    """A call's arguments with the arrays taken out, in the order: `x`'s, the seed's, the other arguments'."""

    x: Layout
    seed: Layout | None
    structures: tuple[tree.Structure, ...]
    """Of each further argument, the keywords last."""
    leaves: tuple[tuple[Any, ...], ...]
    slots: tuple[tuple[int, int], ...]
    """For each of their arrays: which argument, and which leaf of it."""
    keywords: tuple[str, ...]

    def bind(self, arrays: Arrays) -> tuple[Sequence[Any], dict[str, Any]]:
        """`((x, *args), kwargs)` with `arrays` in their places. The seed's arrays may be left out."""
        x = self.x.fill(arrays[: len(self.x.slots)])
        if not self.structures:
            return (x,), {}
        if len(self.slots) == len(self.structures) and not (self.keywords or any(self.structures)):
            return (x, *arrays[-len(self.slots) :]), {}  # Each is one array.
        leaves = [list(group) for group in self.leaves]
        for (argument, leaf), a in zip(self.slots, arrays[len(arrays) - len(self.slots) :], strict=True):
            leaves[argument][leaf] = a
        values = list(map(tree.unflatten, self.structures, leaves))
        positional = len(values) - len(self.keywords)
        return (x, *values[:positional]), dict(zip(self.keywords, values[positional:], strict=True))

    def constants(self, arrays: Arrays) -> Arrays:
        """Those of `arrays` that `f` gets, but that are not differentiated."""
        return [*arrays[self.x.active : len(self.x.slots)], *arrays[len(arrays) - len(self.slots) :]]

    def name(self, index: int) -> str:
        """Which argument holds the array `index`, one of those outside `x`, in a call without a seed."""
        argument = self.slots[index - len(self.x.slots)][0]
        keyword = argument - len(self.structures) + len(self.keywords)
        return f"argument {self.keywords[keyword]!r}" if keyword >= 0 else f"argument {argument + 2}"

    def statics(self) -> list[Any]:
        """The leaves that compilation would freeze."""
        return [leaf for group in (self.x.leaves, *self.leaves) for leaf in group if leaf is not None]

    def key(self, arrays: Arrays) -> tuple[Any, ...]:
        """Equal for two calls that one compiled function can serve."""
        if self.x.structure is None and self.seed is None and not self.structures:
            return type(arrays[0]), fingerprinter(arrays[0])(arrays[0])
        groups = (self.x.leaves, self.seed.leaves if self.seed else (), *self.leaves)
        frozen = tuple([tuple(map(freeze, group)) for group in groups])
        kinds = tuple([(type(a), fingerprinter(a)(a)) for a in arrays])
        structures = (self.x.structure, self.seed and self.seed.structure, self.structures)
        return (
            structures,
            self.x.slots,
            self.seed and self.seed.slots,
            self.slots,
            self.keywords,
            frozen,
            kinds,
        )


def fingerprinter(a: Array) -> Callable[[Array], Hashable]:
    return type if type(a) in (float, complex) else framework_of(a).fingerprint


def read_arguments(
    x: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    *,
    seeded: bool = False,
    floats: bool = False,
    lone_floats: bool = False,
    detach_models: bool = False,
) -> tuple[Arguments, list[Array]]:
    """Split a call. If `seeded`, `args[0]` is a seed.

    With `floats`, Python's floats are taken out as well; with `lone_floats`, those that are in no container.
    """
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise UnsupportedInputError(
            f"kwargs= is a {type(kwargs).__name__}.", "Pass a dict of keywords for `<f>`."
        )
    layout, arrays = read_input(x, detach_models=detach_models)
    seed = None
    if seeded:
        if not args:
            raise UnsupportedInputError("The seed is missing.", "Pass it right after x.")
        leaves, structure = tree.flatten(args[0], is_scalar_list)
        found = {i: a for i, leaf in enumerate(leaves) if (a := as_array(leaf)) is not None}
        seed, seeds = take_out(structure, leaves, found, {})
        arrays, args = arrays + seeds, args[1:]
    structures, groups, slots = [], [], []
    for argument, value in enumerate((*args, *kwargs.values()) if kwargs else args):
        leaves, structure = flatten_around_arrays(value, floats=floats)
        for index, leaf in enumerate(leaves):
            if (a := _constant(leaf, floats or (lone_floats and structure is None))) is not None:
                arrays.append(a)
                slots.append((argument, index))
                leaves[index] = None
        structures.append(structure)
        groups.append(tuple(leaves))
    return Arguments(
        layout, seed, tuple(structures), tuple(groups), tuple(slots), tuple(kwargs or ())
    ), arrays


def stand_in(values: Any) -> Any:
    """A leaf that stands in for an array, as the NumPy front end's do, and wants to make the call itself."""
    if "anydiff._numpy" not in sys.modules:
        return None
    return next((leaf for leaf in tree.parts(values)[0] if hasattr(type(leaf), "__anydiff_call__")), None)


class _StandingIn(threading.local):
    ids: Collection[int] = ()
    """The framework's arrays that stand-ins have just put in their own place, to make a call."""
    wrappers = 0
    """How many wrappers are computing. A stand-in from a run that has ended can only have come by a closure."""


standing_in = _StandingIn()


def holds_numpy(arrays: Arrays, values: Any) -> bool:
    """Whether a caller holds only NumPy values or stand-ins for them. `arrays` are those of the tree `values`."""
    if all(framework_of(a) is NUMPY for a in arrays):
        return True
    if not standing_in.ids:
        return False
    leaves = tree.parts(values)[0]
    natives = [id(leaf) for leaf in leaves if framework_of(leaf) is not NUMPY]
    return bool(natives) and all(native in standing_in.ids for native in natives)


def _constant(leaf: Any, floats: bool) -> Array | None:
    if type(leaf) in (float, complex):
        return leaf if floats else None
    # NumPy's integers serve as sizes and axes, just as Python's do.
    return None if isinstance(leaf, (np.integer, np.bool_)) else as_constant(leaf)
