"""Trees: taking containers apart into leaves, in one order for every framework, and rebuilding them."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from anydiff._protocol.backend import Backend
from anydiff._protocol.registry import loaded_frameworks
from anydiff._values.arrays import owner
from anydiff.errors import TooLargeError

MAX_DEPTH = 200

Join: TypeAlias = Callable[[Any, Sequence[Any], list[Any]], Any]
Node: TypeAlias = tuple[Join, Any, Sequence[Any], Sequence[Any]]
"""`(join, recipe, keys, children)`, such that `join(recipe, keys, children)` rebuilds the container."""
Structure: TypeAlias = "tuple[Join, Any, Sequence[Any], tuple[Structure, ...]] | None"
"""A `Node` with structures for children, or `None` for a leaf. It compares by value."""
Path: TypeAlias = tuple[Any, ...]


def join_sequence(cls: Any, keys: Sequence[Any], children: list[Any]) -> Any:
    return cls(children)


def join_named_tuple(cls: Any, keys: Sequence[Any], children: list[Any]) -> Any:
    return tuple.__new__(cls, children)


def join_dict(recipe: Any, keys: Sequence[Any], children: list[Any]) -> Any:
    if recipe is dict:
        return dict(zip(keys, children, strict=False))
    cls, *arguments = recipe
    result = cls(*arguments)
    for key, child in zip(keys, children, strict=True):
        result[key] = child
    return result


def join_dataclass(cls: Any, keys: Sequence[Any], children: list[Any]) -> Any:
    # `__init__` is skipped: its checks and conversions are not meant for tracers or derivatives.
    result = object.__new__(cls)
    for key, child in zip(keys, children, strict=True):
        object.__setattr__(result, key, child)
    return result


def _join_foreign(recipe: Any, keys: Sequence[Any], children: list[Any]) -> Any:
    return recipe[0].join_tree(recipe[1], children)


def join_model(recipe: Any, keys: Sequence[Any], children: list[Any]) -> Any:
    return recipe[0].with_parameters(recipe[1], dict(zip(keys, children, strict=True)))


def open_models(leaves: list[Any], structure: Structure) -> tuple[list[Any], Structure, Structure]:
    """Replace each stateful model among `leaves` by its parameters.

    Returns the leaves, the structure that rebuilds the models, and one with a dict in each model's place.
    """
    opened: list[Any] = []
    remaining = iter(leaves)

    def visit(node: Structure) -> tuple[Structure, Structure]:
        if node is not None:
            pairs = [visit(child) for child in node[3]]
            return (*node[:3], tuple(p[0] for p in pairs)), (*node[:3], tuple(p[1] for p in pairs))
        leaf = next(remaining)
        for framework in loaded_frameworks() if callable(leaf) else ():
            if (named := framework.parameters(leaf)) is not None:
                opened.extend(named.values())
                keys, children = tuple(named), (None,) * len(named)
                return (join_model, (framework, leaf, type(leaf)), keys, children), (
                    join_dict,
                    dict,
                    keys,
                    children,
                )
        opened.append(leaf)
        return None, None

    return opened, *visit(structure)


# The types met so far that are never containers: a set look-up is the fast way past a leaf.
_leaf_types: set[type] = {type(None), bool, int, float, complex, str, bytes}


def split(node: Any) -> Node | None:
    """One level of a container, or `None` for a leaf."""
    cls = type(node)
    if cls is dict:
        return join_dict, dict, tuple(node), list(node.values())
    if cls is tuple or cls is list:
        return join_sequence, cls, range(len(node)), node
    if cls in _leaf_types or isinstance(node, (type, Backend)):
        return None
    if owner(node):
        _leaf_types.add(cls)
        return None
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        return join_named_tuple, cls, node._fields, node
    if cls is collections.defaultdict:
        return join_dict, (cls, node.default_factory), tuple(node), list(node.values())
    if cls is not collections.OrderedDict:
        for framework in loaded_frameworks():
            if parts := framework.split_tree(node):
                return _join_foreign, (framework, parts[2], cls), parts[1], parts[0]
    if dataclasses.is_dataclass(node):
        names = _attributes(node)
        return join_dataclass, cls, names, [getattr(node, name) for name in names]
    if isinstance(node, dict):
        return join_dict, (cls,), tuple(node), list(node.values())
    return None


def _attributes(node: Any) -> tuple[str, ...]:
    """A dataclass's fields and its other attributes, less those that it recomputes by itself."""
    names = [field.name for field in dataclasses.fields(node) if hasattr(node, field.name)]
    for name in getattr(node, "__dict__", ()):
        if name not in names and not isinstance(getattr(type(node), name, None), functools.cached_property):
            names.append(name)
    return tuple(names)


def too_deep() -> TooLargeError:
    return TooLargeError(
        f"A tree is cyclic, or is nested more than {MAX_DEPTH} levels deep.",
        "Remove the container that holds itself, or flatten the tree.",
    )


def flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Structure]:
    """The leaves, depth first and in each container's own order. `is_leaf` is asked about containers."""
    if type(tree) in _leaf_types:
        return [tree], None
    leaves: list[Any] = []
    return leaves, _flatten(tree, is_leaf, leaves, 0)


def parts(value: Any) -> tuple[list[Any], Structure]:
    """`flatten` for a value that need not be a tree: one that is cyclic or too deep is a leaf."""
    try:
        return flatten(value)
    except ValueError:
        return [value], None


def _flatten(tree: Any, is_leaf: Callable[[Any], bool] | None, leaves: list[Any], depth: int) -> Structure:
    node = split(tree)
    if node is None or (is_leaf and is_leaf(tree)):
        leaves.append(tree)
        return None
    if depth >= MAX_DEPTH:
        raise too_deep()
    join, recipe, keys, children = node
    if _leaf_types.issuperset(map(type, children)):
        leaves += children
        return join, recipe, keys, (None,) * len(children)
    return join, recipe, keys, tuple([_flatten(child, is_leaf, leaves, depth + 1) for child in children])


def unflatten(structure: Structure, leaves: Sequence[Any]) -> Any:
    return leaves[0] if structure is None else _unflatten(structure, iter(leaves))


def _unflatten(structure: Any, leaves: Iterator[Any]) -> Any:
    join, recipe, keys, children = structure
    if not any(children):
        return join(recipe, keys, list(itertools.islice(leaves, len(children))))
    return join(recipe, keys, [_unflatten(child, leaves) if child else next(leaves) for child in children])


def with_leaves(tree: Any, leaves: Iterator[Any]) -> Any:
    """`tree` with new leaves. A container none of whose leaves changes stays the same object."""
    node = split(tree)
    if node is None:
        return next(leaves)
    join, recipe, keys, children = node
    new = [with_leaves(child, leaves) for child in children]
    return tree if all(a is b for a, b in zip(children, new, strict=True)) else join(recipe, keys, new)


def paths(structure: Structure, prefix: Path = ()) -> list[Path]:
    """The keys that lead to each leaf."""
    if structure is None:
        return [prefix]
    _, _, keys, children = structure
    return [path for key, child in zip(keys, children, strict=True) for path in paths(child, (*prefix, key))]


def container_type(structure: Any) -> type:
    join, recipe, _, _ = structure
    cls: type = recipe[2] if join is _join_foreign else recipe[0] if isinstance(recipe, tuple) else recipe
    return cls
