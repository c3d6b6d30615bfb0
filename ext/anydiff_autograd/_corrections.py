"""Our own rules for the array methods whose rules in autograd are wrong or missing.

autograd makes each node of a trace with the class of its parent's, so they apply in anydiff's traces only.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.extend import JVPNode, VJPNode, vspace

from anydiff.extend import Array
from anydiff_autograd import _snapshots
from anydiff_autograd._complete import xp
from anydiff_autograd._internals import (
    CASTS,
    backward_pass,
    getval,
    isbox,
    new_box,
    primitive_vjps,
    skip_like,
)

_TOP = sys.float_info.max
_BOTH: dict[Any, Any] = {anp.astype: xp.astype, anp.cumprod: xp.cumprod, anp.prod: xp.prod, anp.take: xp.take}
_FORWARD: dict[Any, Any] = {**_BOTH, anp.max: xp.max, anp.min: xp.min}
_REVERSE: dict[Any, Any] = {
    **_BOTH,
    anp.diagonal: xp.diagonal,
    anp.repeat: xp.repeat,
    anp.trace: xp.trace,
    anp.transpose: xp.transpose,
}
_CORRECTED = frozenset((*CASTS, *_REVERSE))


def _retraced(same: Callable[..., Array], root: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The node of `same(*args)`, in a trace of its own that starts at the first argument."""
    options = {key: value for key, value in kwargs.items() if value is not None}
    y = same(new_box(args[0], _TOP, root), *args[1:], **options)
    return y._node if isbox(y) and y._trace == _TOP else None


def _is_step(value: Array) -> bool:
    """autograd lets a derivative through a cast to integers."""
    return getval(value).dtype.kind not in "fc"


class ForwardNode(JVPNode):  # type: ignore[misc]
    __slots__ = ()

    def __init__(self, value: Any, fun: Any, args: Any, kwargs: Any, argnums: Any, parents: Any) -> None:
        if fun in CASTS and _is_step(value):
            self.initialize_root(np.zeros(np.shape(getval(value))))
        elif fun in _FORWARD and (
            node := _retraced(_FORWARD[fun], JVPNode.new_root(parents[0].g), args, kwargs)
        ):
            self.initialize_root(node.g)
        else:
            JVPNode.__init__(self, value, fun, args, kwargs, argnums, parents)


class ReverseNode(VJPNode):  # type: ignore[misc]
    __slots__ = ()

    def __init__(self, value: Any, fun: Any, args: Any, kwargs: Any, argnums: Any, parents: Any) -> None:
        if _snapshots.state.taken is not None:
            args = _snapshots.copied(args, argnums)
        node: Any = self  # Its slots are declared by autograd, which has no types.
        node.parents = parents
        if fun not in _CORRECTED and (make := primitive_vjps.get(fun)):
            # All that `VJPNode` does, less a call for each node.
            node.vjp = make(argnums, value, args, kwargs)
        elif fun in CASTS and _is_step(value):
            node.vjp = lambda g: (vspace(args[0]).zeros(),)
        elif fun in _REVERSE and (end := _retraced(_REVERSE[fun], VJPNode.new_root(), args, kwargs)):
            node.vjp = lambda g: (backward_pass(g, end),)
        else:
            VJPNode.__init__(self, value, fun, args, kwargs, argnums, parents)


skip_like(ForwardNode, JVPNode)
skip_like(ReverseNode, VJPNode)
