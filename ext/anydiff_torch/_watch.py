"""Finding the tensors on a graph that a wrapped function reaches by itself."""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from anydiff.extend import Arrays
from anydiff_torch._graph import is_transformed, state, tensors_in
from anydiff_torch._internals import hidden, is_older, next_node_number, pop_mode, push_mode, unseen

_HARMLESS = frozenset(
    (
        "size",
        "dim",
        "numel",
        "__len__",
        "__hash__",
        "is_complex",
        "is_floating_point",
        "is_inference",
        "stride",
    )
)


class Watch(TorchFunctionMode):
    """Lists the traced tensors that are used within it, but were neither made there nor are among `own`."""

    def __init__(self, own: Arrays) -> None:
        self._made = set(map(id, own))
        self._suspects: dict[int, weakref.ref[torch.Tensor]] = {}
        self._found: list[torch.Tensor] = []
        self._start = next_node_number()

    def __enter__(self) -> list[torch.Tensor]:
        state.watches += (self,)
        push_mode(self)
        return self._found

    def __exit__(self, *exception: object) -> None:
        pop_mode(self)
        state.watches = state.watches[:-1]
        # One that has died was made within, in a way that no mode sees.
        self._found += [t for suspect in self._suspects.values() if (t := suspect()) is not None]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if hidden.now:
            return func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        getter = name == "__get__" and getattr(func.__self__, "__name__", "") not in (
            "data",
            "T",
            "mT",
            "real",
            "imag",
        )
        if not getter and name not in _HARMLESS:
            with unseen():
                for t in tensors_in((args, list(kwargs.values())) if kwargs else args):
                    self.see(t)
        result = func(*args, **(kwargs or {}))
        if not getter and not (args and result is args[0]):
            self._made.update(map(id, tensors_in(result)))
        return result

    def see(self, t: torch.Tensor) -> None:
        if id(t) not in self._made and self._is_from_outside(t):
            self._suspects[id(t)] = weakref.ref(t)

    def _is_from_outside(self, t: torch.Tensor) -> bool:
        if t.requires_grad:
            return t.grad_fn is None or is_older(t.grad_fn, self._start)
        return is_transformed(t)
