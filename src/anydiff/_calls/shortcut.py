"""The way of a prepared call that is like the last: compare types and shapes, and go straight to the plan."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from anydiff._calls.plan import Plan
from anydiff._protocol.framework import Arrays
from anydiff._values import tree
from anydiff._values.arguments import Arguments, fingerprinter

Shortcut: TypeAlias = Callable[[Any, Sequence[Any]], Any]
"""`(x, args) -> result`, or `MISS` for a call with another signature."""

MISS = object()
_STATIC: dict[type, Callable[[Any], Hashable]] = {int: int, bool: bool, str: str, type(None): type}
"""Leaves that are part of a signature, each with what reads its value."""


def shortcut_for(
    plan: Plan, arguments: Arguments, arrays: Arrays, values: tuple[Any, ...]
) -> Shortcut | None:
    """The shortcut for calls like this one, if its leaves are simple enough."""
    try:
        leaves, structure = tree.flatten(values)
    except ValueError:
        return None
    if any(type(leaf) not in _STATIC for leaf in arguments.statics()):
        return None  # Such as a list, which must reach `f` as the very object that was passed.
    types = list(map(type, leaves))
    places = [i for i, cls in enumerate(types) if cls not in _STATIC]
    if len(places) != len(arrays):
        return None
    floats = {i for i, a in zip(places, arrays, strict=True) if types[i] is float and type(a) is np.float64}
    if any(leaves[i] is not a and i not in floats for i, a in zip(places, arrays, strict=True)):
        return None
    readers = [_STATIC.get(type(leaf)) or fingerprinter(leaf) for leaf in leaves]
    prints = list(map(operator.call, readers, leaves))
    entry, flatten, call = plan.entry(arguments), tree.flatten, operator.call
    if floats or len(places) < len(leaves):
        on_arrays = entry

        def entry(leaves: Arrays, /) -> Any:
            return on_arrays([np.float64(leaves[i]) if i in floats else leaves[i] for i in places])

    kind, read, expected, other_kind, read_other = types[0], readers[0], prints[0], types[-1], readers[-1]

    def single(x: Any, args: Sequence[Any]) -> Any:
        if args or type(x) is not kind or ((found := read(x)) is not expected and found != expected):
            return MISS
        return entry((x,))

    def several(x: Any, args: Sequence[Any]) -> Any:
        leaves = (x, *args)
        if [*map(type, leaves)] != types or [*map(call, readers, leaves)] != prints:
            return MISS
        return entry(leaves)

    def pair(x: Any, args: Sequence[Any]) -> Any:
        if len(args) != 1 or type(x) is not kind or type(other := args[0]) is not other_kind:
            return MISS
        if [read(x), read_other(other)] != prints:
            return MISS
        return entry((x, other))

    def nested(x: Any, args: Sequence[Any]) -> Any:
        leaves, found = flatten((x, *args))
        if found != structure or [*map(type, leaves)] != types or [*map(call, readers, leaves)] != prints:
            return MISS
        return entry(leaves)

    return nested if structure and any(structure[3]) else {1: single, 2: pair}.get(len(values), several)
