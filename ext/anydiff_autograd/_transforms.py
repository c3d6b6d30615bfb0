"""autograd's two modes on flat functions. Its cotangents are the conjugates of anydiff's."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.extend import Box

from anydiff.extend import Array, Arrays, Flat, Linearization
from anydiff_autograd import _snapshots
from anydiff_autograd._corrections import ForwardNode, ReverseNode
from anydiff_autograd._internals import add_outgrads, new_box, skip_like, top_level

_traces = itertools.count(1)


def _trace(f: Flat, xs: Arrays, roots: list[Any]) -> tuple[Arrays, list[Any]]:
    """The outputs of `f` and their nodes, which are `None` for those that do not depend on `xs`.

    autograd numbers its traces by a global stack, which threads and exceptions corrupt. These are numbered
    between its own: above every trace that is running, and below the next one.
    """
    level = top_level() + next(_traces) * 2.0**-36
    ys, nodes = [], []
    for y in f([new_box(x, level, root) for x, root in zip(xs, roots, strict=True)]):
        ours = isinstance(y, Box) and y._trace == level
        ys.append(fitted(y._value if ours else y))
        nodes.append(y._node if ours else None)
    return ys, nodes


def fitted(a: Array | None) -> Array | None:
    """autograd's rules sometimes give a Python number."""
    return np.asarray(a)[()] if type(a) in (float, int, complex) else a


def conjugate(a: Array | None) -> Array | None:
    if type(a) is not np.ndarray:
        a = fitted(a)
    return a if a is None or a.dtype.kind != "c" else anp.conjugate(a)


def pushforward(f: Flat, xs: Arrays, dxs: Arrays) -> tuple[Arrays, Arrays]:
    ys, nodes = _trace(f, xs, [ForwardNode.new_root(dx) for dx in dxs])
    return ys, [node and fitted(node.g) for node in nodes]


def _last_first(ends: Sequence[Any]) -> list[Any]:
    """The operations that lead to the nodes `ends`, each after all that use its result."""
    users = dict.fromkeys(ends, 0)
    for node in (pending := list(users)):
        for parent in node.parents:
            if parent in users:
                users[parent] += 1
            else:
                users[parent] = 1
                pending.append(parent)
    order, ready = [], [node for node in dict.fromkeys(ends) if not users[node] and node.parents]
    while ready:
        order.append(node := ready.pop())
        for parent in node.parents:
            users[parent] -= 1
            if not users[parent] and parent.parents:
                ready.append(parent)
    return order


def _backward(roots: list[Any], nodes: list[Any], dys: Arrays, sort: Any = _last_first) -> Arrays:
    sums: dict[Any, Any] = {}
    for node, dy in zip(nodes, dys, strict=True):
        if node and dy is not None:
            sums[node] = add_outgrads(sums.get(node), conjugate(dy))
    for node in sort(tuple(sums)):
        for parent, term in zip(node.parents, node.vjp(sums.pop(node)[0]), strict=False):
            sums[parent] = add_outgrads(sums.get(parent), term)
    return [conjugate(sums[root][0]) if root in sums else None for root in roots]


def pullback(f: Flat, xs: Arrays) -> tuple[Arrays, Flat]:
    roots = [ReverseNode.new_root() for _ in xs]
    ys, nodes = _trace(f, xs, roots)
    return ys, functools.partial(_backward, roots, nodes)


class _Recorded:
    """An operation with its arguments, so that one run serves either mode."""

    __slots__ = ("_call", "_vjp", "parents")

    def __init__(self, value: Any, fun: Any, args: Any, kwargs: Any, argnums: Any, parents: Any) -> None:
        if _snapshots.state.taken is not None:
            args = _snapshots.copied(args, argnums)
        self._call, self.parents = (value, fun, args, kwargs, argnums), parents
        self._vjp: Any = None

    def vjp(self, dy: Array) -> Any:
        if self._vjp is None:  # A pushforward has no need of it.
            self._vjp = ReverseNode(*self._call, self.parents).vjp
        return self._vjp(dy)


skip_like(_Recorded, ReverseNode)


def linearize(f: Flat, xs: Arrays) -> Linearization:
    roots = [_Recorded(None, None, (), {}, (), ()) for _ in xs]
    ys, nodes = _trace(f, xs, roots)
    make: Any = ForwardNode
    last: tuple[tuple[Any, ...], list[Any]] = (), []

    def push(dxs: Arrays) -> Arrays:
        done = {root: ForwardNode.new_root(dx) for root, dx in zip(roots, dxs, strict=True)}
        for node in reversed(sort(tuple(filter(None, nodes)))):
            done[node] = make(*node._call, [done[parent] for parent in node.parents])
        return [node and fitted(done[node].g) for node in nodes]

    def sort(ends: tuple[Any, ...]) -> list[Any]:
        """Pullbacks in a row mostly start from the same outputs."""
        nonlocal last
        if (known := last)[0] != ends:
            known = last = ends, _last_first(ends)
        return known[1]

    return ys, push, lambda dys: _backward(roots, nodes, dys, sort)
