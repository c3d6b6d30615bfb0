"""Reading `x`, `y` and `aux` into their arrays and a `Layout` that puts arrays back."""

from __future__ import annotations

import dataclasses
import enum
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from anydiff._protocol.arrays import Array, Spec
from anydiff._protocol.framework import Framework
from anydiff._protocol.registry import refuse_if_unavailable
from anydiff._values import tree
from anydiff._values.arrays import cast, framework_of, is_traced, owner, spec_of
from anydiff._values.describe import a_type, describe, locate
from anydiff._values.leaves import as_array, as_constant, is_scalar_list
from anydiff.errors import TooLargeError, UnsupportedInputError, UnsupportedOutputError, UntraceableError


class Layout(NamedTuple):
    """A tree with its arrays taken out. The differentiated arrays come first, then the others."""

    structure: tree.Structure
    leaves: tuple[Any, ...]
    """What was left in the tree; `None` where an array was."""
    slots: tuple[int, ...]
    """Each array's index among the leaves."""
    specs: tuple[Spec, ...]
    active: int
    """How many of the arrays are differentiated."""
    derivative: tree.Structure
    """The structure of its derivatives, which have a dict where it has a stateful model."""

    def fill(self, arrays: Sequence[Any]) -> Any:
        """The tree, with `arrays` in their places."""
        if self.structure is None and arrays:
            return arrays[0]
        return self._place(self.structure, self.leaves, arrays)

    def tangent(self, arrays: Sequence[Any]) -> Any:
        """A tree of derivatives: `arrays` for the differentiated leaves and `None` for the rest."""
        if self.structure is None and self.active:
            return arrays[0]
        return self._place(self.derivative, (None,) * len(self.leaves), arrays[: self.active])

    def _place(self, structure: tree.Structure, others: tuple[Any, ...], arrays: Sequence[Any]) -> Any:
        if self.active == len(others):
            return tree.unflatten(structure, arrays)
        leaves = list(others)
        for slot, a in zip(self.slots, arrays, strict=False):
            leaves[slot] = a
        return tree.unflatten(structure, leaves)

    def __str__(self) -> str:
        return describe(self._place(self.derivative, self.leaves, self.specs))


def take_out(
    structure: tree.Structure, leaves: list[Any], active: dict[int, Array], others: dict[int, Array]
) -> tuple[Layout, list[Array]]:
    """The layout and the arrays of a tree, given the arrays by their index among `leaves`."""
    slots, arrays = (*active, *others), [*active.values(), *others.values()]
    for slot in slots:
        leaves[slot] = None
    return Layout(
        structure, tuple(leaves), slots, tuple(map(spec_of, arrays)), len(active), structure
    ), arrays


def lone_array(spec: Spec) -> Layout:
    return Layout(None, (None,), (0,), (spec,), 1, None)


def _single(value: Any) -> Layout | None:
    """The layout of the commonest tree, a lone array of floats."""
    if (
        (framework := owner(value))
        and as_constant(value) is value
        and (spec := framework.spec(value)).is_inexact
    ):
        return lone_array(spec)
    return None


def read_input(x: Any, name: str = "x", *, detach_models: bool = False) -> tuple[Layout, list[Array]]:
    """Read the argument that is differentiated."""
    if layout := _single(x):
        return layout, [x]
    leaves, structure = tree.flatten(x, is_scalar_list)
    derivative = structure
    if any(map(callable, leaves)):
        given = set(map(id, leaves))
        leaves, structure, derivative = tree.open_models(leaves, structure)
        if detach_models:
            leaves = [a if id(a) in given else framework_of(a).concrete(a) for a in leaves]
    inexact: dict[int, Array] = {}
    integers: dict[int, Array] = {}
    for slot, leaf in enumerate(leaves):
        a = None if isinstance(leaf, enum.Enum) else as_array(leaf)
        if a is not None:
            (inexact if spec_of(a).is_inexact else integers)[slot] = a
        elif not (leaf is None or callable(leaf) or isinstance(leaf, (str, bytes, enum.Enum))):
            refuse_if_unavailable(leaf)
            path = tree.paths(structure)[slot]
            raise UnsupportedInputError(
                f"{locate(name, path)} is {a_type(leaf)}, which cannot be differentiated.",
                "Pass floats, plain numeric arrays, or tuples, lists, dicts and dataclasses of them; "
                "give anything else as a further argument.",
                input_type=describe(x),
                path=path,
            )
    if not inexact:
        inexact = {i: cast(a, "float64") for i, a in integers.items() if spec_of(a).dtype != "bool"}
    if not inexact:
        raise UnsupportedInputError(
            f"{name} is {a_type(x)} with no number in it to differentiate.",
            "Pass floats, arrays, or tuples, lists, dicts and dataclasses of them.",
            input_type=describe(x),
            path=(),
        )
    others = {
        i: a for i, a in integers.items() if i not in inexact and not isinstance(leaves[i], (int, np.generic))
    }
    if structure is not None:
        _refuse_derived_attributes(structure, inexact, name, x)
    layout, arrays = take_out(structure, leaves, inexact, others)
    return layout._replace(derivative=derivative), arrays


def _refuse_derived_attributes(
    structure: tree.Structure, inexact: dict[int, Array], name: str, x: Any
) -> None:
    """A float that `__post_init__` computed from the fields would hide their part in the result."""

    def visit(node: tree.Structure, slot: int, path: tree.Path, derived: bool) -> int:
        if node is None:
            if derived and slot in inexact:
                raise UnsupportedInputError(
                    f"{locate(name, path)} is not a field of its dataclass, so its link to the fields is lost.",
                    "Compute it in a property, or declare it as a field to treat it as an input of its own.",
                    input_type=describe(x),
                    path=path,
                )
            return slot + 1
        join, cls, keys, children = node
        fields = {f.name for f in dataclasses.fields(cls)} if join is tree.join_dataclass else None
        for key, child in zip(keys, children, strict=True):
            slot = visit(child, slot, (*path, key), derived or (fields is not None and key not in fields))
        return slot

    visit(structure, 0, (), False)


def read_output(y: Any, *, scalars: bool = False) -> tuple[Layout, list[Array]]:
    """Read what a function returned. With `scalars`, Python's integers and booleans become arrays too."""
    if layout := _single(y):
        return layout, [y]
    leaves, structure = tree.flatten(y, is_scalar_list)
    inexact: dict[int, Array] = {}
    integers: dict[int, Array] = {}
    for slot, leaf in enumerate(leaves):
        if (leaf is None and structure is not None) or (isinstance(leaf, int) and not scalars):
            continue
        a = as_array(leaf)
        if a is None:
            raise _bad_output(y, leaf, tree.paths(structure)[slot])
        (inexact if spec_of(a).is_inexact else integers)[slot] = a
    return take_out(structure, leaves, inexact, integers)


def _bad_output(y: Any, leaf: Any, path: tree.Path) -> Exception:
    refuse_if_unavailable(leaf)
    if isinstance(leaf, np.ndarray) and leaf.dtype == object and any(map(is_traced, leaf.flat)):
        return UntraceableError(
            f"`<f>` put traced values into a plain NumPy array, returned as {locate('output', path)}.",
            "Build the array with `anydiff.namespace(x).stack([...])`, or return a list.",
            output_type=describe(y),
            path=path,
        )
    where = f" at {locate('output', path)}" if path else ""
    leave_out = f"; or leave {path[-1]!r} out of the output" if path else ""
    return UnsupportedOutputError(
        f"`<f>` returned {a_type(leaf)}{where}, which cannot be differentiated.",
        f"Return floats, arrays, or tuples, lists, dicts and dataclasses of them{leave_out}.",
        output_type=describe(y),
        path=path,
    )


def flatten_around_arrays(value: Any, *, floats: bool = False) -> tuple[list[Any], tree.Structure]:
    """Flatten only the containers that hold arrays (or `floats`), so that others stay the same object."""

    def is_opaque(node: Any) -> bool:
        leaves = tree.flatten(node)[0]
        arrays = [leaf for leaf in leaves if owner(leaf)]
        if not dataclasses.is_dataclass(node):
            return not arrays and not (floats and any(type(leaf) in (float, complex) for leaf in leaves))
        if not arrays and node.__dataclass_params__.frozen:  # type: ignore[union-attr]
            return True
        if node.__dataclass_params__.frozen or any(map(is_traced, arrays)):  # type: ignore[union-attr]
            return False
        # A mutable dataclass with more than data in it is a model, whose state must be the caller's own.
        data = (type(None), bool, int, float, complex, str, bytes, enum.Enum)
        return not (arrays or floats) or not all(isinstance(leaf, data) or owner(leaf) for leaf in leaves)

    try:
        return tree.flatten(value, is_opaque)
    except TooLargeError:
        return [value], None


def read_aux(aux: Any, tracer: Framework | None) -> tuple[Layout, list[Array]]:
    """Read what `f` returns beside `y`. Floats that `tracer` traces count as active: it must unwrap them."""
    _refuse_hidden_tracers(aux, tracer)
    leaves, structure = flatten_around_arrays(aux)
    arrays = {i: a for i, leaf in enumerate(leaves) if (a := as_constant(leaf)) is not None}
    traced = {
        i: a for i, a in arrays.items() if owner(a) is tracer and is_traced(a) and spec_of(a).is_inexact
    }
    return take_out(structure, leaves, traced, {i: a for i, a in arrays.items() if i not in traced})


def _refuse_hidden_tracers(aux: Any, tracer: Framework | None) -> None:
    leaves, structure = tree.parts(aux)
    for slot, leaf in enumerate(leaves):
        if not owner(leaf) and any(_is_tracer(a, tracer) for a in _attributes(leaf)):
            path = tree.paths(structure)[slot]
            raise UnsupportedOutputError(
                f"{locate('aux', path)} is {a_type(leaf)} that holds a traced value, which cannot be taken out.",
                "Return it in a tuple, list, dict or dataclass.",
                output_type=describe(aux),
                path=path,
            )


def _attributes(value: Any) -> list[Any]:
    """The leaves of an opaque object's own attributes."""
    if callable(value) or isinstance(value, types.ModuleType):
        return []  # A model may keep what it last computed, and is no worse for it.
    slots = [getattr(value, name, None) for name in getattr(type(value), "__slots__", ())]
    return tree.parts((getattr(value, "__dict__", None), slots))[0]


def _is_tracer(a: Any, tracer: Framework | None) -> bool:
    """Whether `a` is of no use once its transformation has ended. A tensor on a graph is still a tensor."""
    if hasattr(type(a), "__anydiff_call__"):
        return True
    return owner(a) is tracer and is_traced(a) and not isinstance(a, type(framework_of(a).concrete(a)))
