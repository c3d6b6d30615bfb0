"""A derivative is taken after the call that it belongs to, when the caller may have moved on to other values."""

from __future__ import annotations

import dis
import functools
import operator
import types
from collections.abc import Callable
from typing import Any

from anydiff._values import tree
from anydiff._values.arguments import Arguments


def with_closure_of_now(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, with the variables that it only reads from its closure, such as a loop's, as they are now."""
    if type(f) is not types.FunctionType or not f.__closure__ or _writes_closure(f.__code__):
        return f
    try:
        cells = tuple([types.CellType(cell.cell_contents) for cell in f.__closure__])
    except ValueError:
        return f
    copy = types.FunctionType(f.__code__, f.__globals__, f.__name__, f.__defaults__, cells)
    copy.__kwdefaults__, copy.__dict__ = f.__kwdefaults__, f.__dict__
    return copy


@functools.lru_cache(maxsize=1024)
def _writes_closure(code: types.CodeType) -> bool:
    nested = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    stores = (step.argval for step in dis.get_instructions(code) if step.opname == "STORE_DEREF")
    return any(name in code.co_freevars for name in stores) or any(map(_writes_closure, nested))


def arguments_of_now(arguments: Arguments) -> Callable[[], Arguments] | None:
    """If there are plain lists or dicts among the arguments: what gives them back as they are now.

    One that has not changed since is still the caller's own object.
    """
    places = [
        (g, i)
        for g, group in enumerate(arguments.leaves)
        for i, leaf in enumerate(group)
        if type(leaf) in (dict, list)
    ]
    if not places:
        return None
    try:
        saved = {(g, i): tree.flatten(arguments.leaves[g][i], _is_no_plain_container) for g, i in places}
    except ValueError:
        return None

    def restored() -> Arguments:
        groups = [list(group) for group in arguments.leaves]
        for (g, i), (leaves, structure) in saved.items():
            now, form = tree.flatten(groups[g][i], _is_no_plain_container)
            if form != structure or not all(map(operator.is_, now, leaves)):
                groups[g][i] = tree.unflatten(structure, leaves)
        return arguments._replace(leaves=tuple(map(tuple, groups)))

    return restored


def _is_no_plain_container(node: Any) -> bool:
    return type(node) not in (dict, list, tuple)
