"""Fitting a seed, or a rule's result, to the tree that it is a derivative of."""

from __future__ import annotations

from typing import Any

from anydiff._protocol.arrays import Array
from anydiff._values import tree
from anydiff._values.arrays import cast, owner, spec_of
from anydiff._values.describe import a_type, describe, locate
from anydiff._values.layout import Layout
from anydiff._values.leaves import as_array, is_scalar_list
from anydiff.errors import TangentMismatchError


def match(tangent: Any, primal: Layout, what: str, of: str, *, partial: bool = False) -> list[Array | None]:
    """The leaves of `tangent`, in the order and dtypes of `primal`'s differentiated arrays.

    `None` stands for zero inside a tree. With `partial`, so do a missing field and a bare `None`.
    `what` and `of` name the tangent and the primal in errors.
    """
    if primal.structure is None and primal.active and owner(tangent) and spec_of(tangent) == primal.specs[0]:
        return [tangent]
    specs = dict(zip(primal.slots[: primal.active], primal.specs, strict=False))
    found: dict[int, Array] = {}

    def mismatch(path: tree.Path, problem: str) -> TangentMismatchError:
        return TangentMismatchError(
            f"{what} does not fit {locate(of, path)}: {problem}.\n"
            f"  got:      {describe(tangent)}\n  expected: {describe(primal.tangent(primal.specs))}",
            f"Give it the structure and the shapes of {of}.",
            path=path,
        )

    def fit(value: Any, slot: int, path: tree.Path) -> Array:
        a = None if type(value) is list and not is_scalar_list(value) else as_array(value)
        if a is None:
            raise mismatch(path, f"it has {a_type(value)} where an array belongs")
        got, wanted = spec_of(a), specs[slot]
        if got.shape != wanted.shape:
            raise mismatch(path, f"it has shape {got.shape} where {wanted.shape} belongs")
        if got.is_complex and not wanted.is_complex:
            raise mismatch(path, "it is complex where a real array belongs")
        return cast(a, wanted.dtype)

    def visit(value: Any, structure: tree.Structure, slot: int, path: tree.Path) -> int:
        if structure is None:
            if value is not None and slot in specs:
                found[slot] = fit(value, slot, path)
            return slot + 1
        join, _, keys, children = structure
        given = {} if value is None else _fields(value, keys, by_position=join is not tree.join_dict)
        if given is None:
            raise mismatch(path, f"it has {a_type(value)} for a {tree.container_type(structure).__name__}")
        for key in given.keys() - set(keys):
            raise mismatch((*path, key), f"it has the field {key!r}, which {of} lacks")
        for key, child in zip(keys, children, strict=True):
            start, slot = slot, visit(given.get(key), child, slot, (*path, key))
            optional = value is None or (partial and join is not tree.join_sequence)
            if key not in given and not optional and any(i in specs for i in range(start, slot)):
                raise mismatch((*path, key), f"it lacks the field {key!r}")
        return slot

    if tangent is None and not partial and specs:
        raise mismatch((), "it is None")
    visit(tangent, primal.derivative, 0, ())
    return [found.get(slot) for slot in specs]


def batch_size(seed: Any, what: str) -> int:
    """The length of the leading axis of the first array in `seed`. `match` holds the others to it."""
    arrays = [a for leaf in tree.flatten(seed, is_scalar_list)[0] if (a := as_array(leaf)) is not None]
    if not arrays or not arrays[0].ndim:
        raise TangentMismatchError(
            f"{what} is {describe(seed)}, which has no leading axis to be the batch.",
            "With batched=True, stack the seeds along a new first axis of each array.",
            path=(),
        )
    return int(arrays[0].shape[0])


def _fields(value: Any, keys: Any, by_position: bool) -> dict[Any, Any] | None:
    """The children of `value` by key. `by_position`, a tuple or list of the right length stands for a record."""
    node = tree.split(value)
    if node is None:
        # A list of scalars has become an array by now.
        fits = owner(value) and isinstance(keys, range) and spec_of(value).shape == (len(keys),)
        return {key: value[key] for key in keys} if fits else None
    if by_position and node[0] is tree.join_sequence and len(node[3]) == len(keys):
        return dict(zip(keys, node[3], strict=True))
    return dict(zip(node[2], node[3], strict=True))
