"""All that the extension takes from autograd beyond `autograd.extend`: private names, and the wording of errors.

Each name has a fallback, or else only the feature that needs it raises. `tests/versions/` tests them all, and also
the three fields of a `Box`, which all the extension reads: `_value`, `_trace` and `_node`.
"""

from __future__ import annotations

from collections.abc import Callable
from importlib import metadata
from typing import Any

import autograd
import autograd.numpy as anp
import numpy as np
from autograd.extend import Box

from anydiff.extend import Internals

names = Internals("autograd", metadata.version("autograd"))

NO_MODE = ("JVP of", "VJP of")
"""How the message starts for an operation that has no derivative in the mode that was tried."""


# Boxes


def _getval(x: Any) -> Any:
    while isinstance(x, Box):
        x = x._value
    return x


def _new_box(value: Any, trace: Any, node: Any) -> Any:
    return Box.type_mappings[type(value)](value, trace, node)


getval = names.find("autograd.tracer:getval", _getval)
isbox = names.find("autograd.tracer:isbox", lambda x: isinstance(x, Box))
new_box = names.find("autograd.tracer:new_box", _new_box)
ArrayBox = names.find("autograd.numpy.numpy_boxes:ArrayBox") or Box.type_mappings[np.ndarray]
DictBox = names.find("autograd.builtins:DictBox") or Box.type_mappings[dict]
SequenceBox = names.find("autograd.builtins:SequenceBox") or Box.type_mappings[tuple]


# Traces

_stack = names.find("autograd.tracer:trace_stack")


def _level_by_tracing() -> int:
    """The level below that of a new trace."""
    levels = []

    def record(box: Any) -> Any:
        levels.append(box._trace - 1)
        return box

    autograd.make_vjp(record)(0.0)
    return int(levels[0])


top_level: Callable[[], int] = (lambda: _stack.top) if _stack else _level_by_tracing
"""The level of the innermost trace that autograd itself is running."""


def on_new_trace(notify: Callable[[int], None]) -> None:
    """Have autograd call `notify(level)` as it starts each trace of its own."""
    if _stack and (original := names.find("autograd.tracer:trace_stack.new_trace")):

        def new_trace() -> Any:
            notify(_stack.top + 1)
            return original()

        _stack.new_trace = new_trace


# Nodes and their rules

_not_traced = names.find("autograd.tracer:notrace_primitives")


def skip_like(node: type, model: type) -> None:
    """Have traces of `node` skip the functions that those of `model` skip, such as comparisons."""
    if _not_traced is not None:
        _not_traced[node] = _not_traced[model]


primitive_vjps = names.find("autograd.core:primitive_vjps", {})
"""Looking a rule up here spares a call for each node."""
add_outgrads = names.require("autograd.core:add_outgrads", "Reverse mode on autograd")
backward_pass = names.require("autograd.core:backward_pass", "This function's pullback on autograd")


class _Spy:
    """A node that only notes which primitive made it."""

    def __init__(self, value: Any = None, fun: Any = None, *rest: Any) -> None:
        self.fun = fun


CASTS = (anp.astype, new_box(np.zeros(1), 0, _Spy()).astype(np.float32)._node.fun)
"""The primitives behind the function `astype`, and behind the method."""
