"""Telling whether a call is like an earlier one."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from anydiff._protocol.arrays import Arrays, Flat
from anydiff._values import tree
from anydiff._values.arguments import Arguments, fingerprinter
from anydiff._values.layout import Layout
from anydiff.errors import PreparationMismatchError

Shortcut: TypeAlias = Callable[[Any, Sequence[Any]], Any]
"""`(x, args) -> result`, or `MISS` for a call with another signature."""

InputType: TypeAlias = tuple[dict[tree.Path, tuple[tuple[int, ...], str]], str]
"""The shape and dtype of each differentiated leaf by its path, and how they print. It is stored in pickles."""

MISS = object()
_STATIC: dict[type, Callable[[Any], Hashable]] = {int: int, bool: bool, str: str, type(None): type}
"""Leaves that are part of a signature, each with what reads its value."""


def input_type(x: Layout) -> InputType:
    paths = tree.paths(x.structure)
    leaves = zip(x.slots[: x.active], x.specs, strict=False)
    return {paths[slot]: (spec.shape, spec.dtype) for slot, spec in leaves}, str(x)


def check_input_type(expected: InputType, x: Layout) -> None:
    """Raise unless `x` has the same differentiated leaves. Dicts may differ in order."""
    (old, prepared), (new, called) = expected, input_type(x)
    if differing := [path for path in {**new, **old} if old.get(path) != new.get(path)]:
        raise PreparationMismatchError(
            f"`<f>` was prepared for one input and called with another.\n  prepared: {prepared}\n  called:   {called}",
            "Call `prepare` again for this input, or convert x to the shape and precision that were prepared.",
            input_type=called,
            path=differing[0],
        )


def shortcut_for(run: Flat, arguments: Arguments, arrays: Arrays, values: tuple[Any, ...]) -> Shortcut | None:
    """What gives `run` the arrays of a call with leaves like those of `values`, if they are simple enough."""
    leaves, structure = tree.parts(values)
    if structure is None or any(type(leaf) not in _STATIC for leaf in arguments.statics()):
        return None  # Such as a list, which must reach `f` as the very object that was passed.
    places = [i for i, leaf in enumerate(leaves) if type(leaf) not in _STATIC]
    if len(places) != len(arrays):
        return None
    floats = {
        i for i, a in zip(places, arrays, strict=True) if type(leaves[i]) is float and type(a) is np.float64
    }
    if any(leaves[i] is not a and i not in floats for i, a in zip(places, arrays, strict=True)):
        return None

    def on_leaves(leaves: Arrays) -> Any:
        leaves = [*leaves]
        for i in floats:
            leaves[i] = np.float64(leaves[i])
        return run([*map(leaves.__getitem__, places)] if has_statics else leaves)

    has_statics = len(places) < len(leaves)
    serve = on_leaves if floats or has_statics else run
    shortcut = _matcher(serve, leaves, structure)
    if not any(structure[3]):
        vars(shortcut)["unchecked"] = serve
    return shortcut


def unchecked(shortcut: Shortcut | None) -> Flat | None:
    """`(x, *args) -> result` or `MISS`, for a caller who knows that the signature is the same."""
    return getattr(shortcut, "unchecked", None)


def _matcher(run: Flat, leaves: Sequence[Any], structure: tree.Structure) -> Shortcut:
    """The test is a tenth of a small compiled call, so one and two plain arguments have their own."""
    assert structure is not None
    types = [*map(type, leaves)]
    readers = [_STATIC.get(type(leaf)) or fingerprinter(leaf) for leaf in leaves]
    prints = [*map(operator.call, readers, leaves)]
    kind, read, expected, last_kind, read_last = types[0], readers[0], prints[0], types[-1], readers[-1]
    is_flat = not any(structure[3])

    def single(x: Any, args: Sequence[Any]) -> Any:
        if args or type(x) is not kind or ((found := read(x)) is not expected and found != expected):
            return MISS
        return run((x,))

    def pair(x: Any, args: Sequence[Any]) -> Any:
        if len(args) != 1 or type(x) is not kind or type(other := args[0]) is not last_kind:
            return MISS
        return run((x, other)) if [read(x), read_last(other)] == prints else MISS

    def general(x: Any, args: Sequence[Any]) -> Any:
        leaves, found = ((x, *args), structure) if is_flat else tree.flatten((x, *args))
        if found != structure or [*map(type, leaves)] != types:
            return MISS
        return run(leaves) if [*map(operator.call, readers, leaves)] == prints else MISS

    if not is_flat or len(leaves) > 2:
        return general
    return single if len(leaves) == 1 else pair
