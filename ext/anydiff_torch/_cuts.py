"""Watches a function's first run for values that leave torch's graph."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn import Parameter
from torch.overrides import TorchFunctionMode

from anydiff.extend import Array, Arrays, Escapes, Invoke, errors
from anydiff_torch._graph import tensors_in
from anydiff_torch._internals import NO_NUMPY, STEP_NODES, first_of_batches, hidden, outside_func, unseen
from anydiff_torch._mixing import FLOOR_DIVISIONS, precision, widened
from anydiff_torch._operands import is_inexact
from anydiff_torch._quiet import QuietConversions

_EXITS = {
    "item": "`.item()`",
    "tolist": "`.tolist()`",
    "numpy": "`.numpy()`",
    "__float__": "`float()` or a `math` function",
    "__complex__": "`complex()`",
    "__array__": "a conversion to NumPy",
    "__dlpack__": "a conversion through DLPack",
}
_REBUILDERS = {
    **dict.fromkeys(["tensor", "as_tensor", "asarray", "scalar_tensor", "linspace", "logspace", "arange"], 0),
    **dict.fromkeys(["full", "full_like", "new_full", "new_tensor"], 1),
}
"""Functions that read tensors as plain numbers, each with the position of the first argument so read."""
DETACHED = " of a detached tensor"


def on_purpose(t: Tensor) -> Tensor:
    """`t`, cut from the graph in a way that the watcher does not follow."""
    with unseen():
        return t.detach()


def is_traced(t: Tensor) -> bool:
    return t.requires_grad or forward_ad.unpack_dual(t).tangent is not None


def read(a: Array) -> Array:
    """The NumPy value of `a`, also inside `torch.func`; under `vmap`, that of the first in the batch."""
    if not isinstance(a, Tensor):
        return np.asarray(a)
    with unseen(), outside_func():
        a = first_of_batches(a)
        return (a.float() if a.dtype is torch.bfloat16 else a).numpy(force=True)


def _memory_of(t: Tensor) -> StorageWeakRef | None:
    try:
        return StorageWeakRef(t.untyped_storage())
    except RuntimeError:  # Wrapped and sparse tensors have none.
        return None


class NeedsMixing(BaseException):
    """Stops a native run that went on without an error, but would lose precision or fail in the pullback."""


class _Watcher(TorchFunctionMode):
    """Reports each value that depends on `xs` and becomes a plain number."""

    def __init__(self, escapes: Escapes | None, xs: Arrays, mixing: bool, quiet: QuietConversions) -> None:
        super().__init__()
        self._quiet = quiet
        self._escapes = escapes
        self._precision = None if mixing else precision(xs)
        self._grad_mode = torch.is_grad_enabled()
        self._forward = not all(x.requires_grad for x in xs)
        # The graph tells what depends on `xs`; `_followed` adds what has none, such as a detached tensor.
        self._reaches: dict[Any, bool] = {x.grad_fn: True for x in xs if x.grad_fn is not None}
        self._followed = {id(x): weakref.ref(x) for x in xs}
        # A parameter can take over a traced tensor's memory in ways that no mode sees.
        self._memory: set[StorageWeakRef] = set()
        if escapes is not None:
            for x in xs:
                self._note_memory(x)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if hidden.now:
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if name in FLOOR_DIVISIONS and self._precision is not None and any(map(is_traced, tensors_in(args))):
            raise NeedsMixing
        if name == "__array_wrap__":  # A NumPy function took a constant tensor, and would now warn about it.
            raise RuntimeError("A tensor was given to NumPy's __array_wrap__.")
        if self._escapes is not None:
            with unseen():
                self._check_parameters(name, args)
        # Code under `no_grad` cuts on purpose. That includes the `forward` of an `autograd.Function`.
        if self._escapes is not None and (torch.is_grad_enabled() or not self._grad_mode):
            with unseen():
                if name in _EXITS and self._depends(args[0]):
                    args = (self._exit(name, args[0], kwargs), *args[1:])
                elif name in _REBUILDERS:
                    args, kwargs = self._rebuild(name, args, kwargs)
            out = func(*args, **kwargs)
            with unseen():
                if isinstance(out, Tensor) and out.grad_fn is None and is_inexact(out):
                    self._follow(name, args, out)
                elif isinstance(out, Tensor) and out.grad_fn is not None and self._depends(out):
                    self._note_memory(out)
        else:
            out = func(*args, **kwargs)
        if self._precision is torch.float64 and isinstance(out, Tensor) and not kwargs:
            wide = widened(func, args, out, self._precision)
            if wide is not None and not np.array_equal(read(wide), read(out)):
                raise NeedsMixing
        self._quiet.add(out)
        return out

    def _note_memory(self, t: Tensor) -> None:
        if (memory := _memory_of(t)) is not None:
            self._memory.add(memory)

    def _check_parameters(self, name: str, args: Any) -> None:
        if name == "copy_" and isinstance(args[0], Parameter) and not torch.is_grad_enabled():
            if isinstance(args[1], Tensor) and is_traced(args[1]) and self._depends(args[1]):
                self._note_memory(args[0])
        elif torch.is_grad_enabled() and name not in ("__get__", "__set__", "numel", "size", "detach"):
            for t in tensors_in(args):
                if (
                    isinstance(t, Parameter)
                    and (memory := _memory_of(t)) is not None
                    and memory in self._memory
                ):
                    raise errors.UntraceableError(
                        "`<f>` loads a traced value into a parameter, which cuts the trace. It is used by "
                        + str(Escapes.locate("the call")),
                        "Pass the module itself as x, or call it with `torch.func.functional_call`.",
                    )

    def _exit(self, name: str, t: Tensor, kwargs: dict[str, Any]) -> Tensor:
        if name in ("numpy", "__array__", "__dlpack__") and is_traced(t) and not kwargs.get("force"):
            # torch raises this itself in reverse mode, but drops a forward tangent silently.
            raise RuntimeError(f"{NO_NUMPY}.")
        return self._leak(_EXITS[name] + ("" if is_traced(t) else DETACHED), t)

    def _rebuild(self, name: str, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        def replace(value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(map(replace, value))
            if isinstance(value, Tensor) and is_traced(value) and self._depends(value):
                return self._leak(f"`{'.' if name.startswith('new') else 'torch.'}{name}(...)`", value)
            return value

        whole = name in ("as_tensor", "asarray") and args and isinstance(args[0], Tensor)
        if whole and kwargs.get("requires_grad") is not False:
            return args, kwargs  # This form stays on the graph.
        first = _REBUILDERS[name]
        return (*args[:first], *replace(tuple(args[first:]))), {k: replace(v) for k, v in kwargs.items()}

    def _leak(self, call: str, t: Tensor) -> Tensor:
        assert self._escapes is not None
        nudged = self._escapes.leak(call, read(t))
        return t.detach() if nudged is None else torch.as_tensor(nudged, dtype=t.dtype, device=t.device)

    def _follow(self, name: str, args: Any, out: Tensor) -> None:
        if name.endswith("_like") or name.startswith("new_") or f"{name.title()}Backward" in STEP_NODES:
            return
        sources = args[:1] if name in ("to", "type_as", "view_as", "expand_as", "reshape_as") else args
        if any(map(self._depends, tensors_in(sources))):
            self._followed[id(out)] = weakref.ref(out)

    def _depends(self, t: Tensor) -> bool:
        if not is_inexact(t):
            return False
        if (ref := self._followed.get(id(t))) is not None and ref() is t:
            return True
        if self._forward and forward_ad.unpack_dual(t).tangent is not None:
            return True
        return t.grad_fn is not None and self._leads_to_input(t.grad_fn)

    def _leads_to_input(self, root: Any) -> bool:
        reaches, stack = self._reaches, [root]
        while root not in reaches:
            node = stack[-1]
            parents = [] if node.name().startswith(STEP_NODES) else [p for p, _ in node.next_functions if p]
            unknown = [parent for parent in parents if parent not in reaches]
            if node in reaches or not unknown:
                reaches.setdefault(stack.pop(), any(reaches.get(parent) for parent in parents))
            else:
                stack += unknown
        return reaches[root]


def watched(invoke: Invoke, escapes: Escapes | None, mixing: bool) -> Invoke:
    """`invoke`, reporting to `escapes`. Its `xs` must not be leaves."""

    def run(xs: Arrays, constants: Arrays) -> tuple[Arrays, Any]:
        with QuietConversions(xs) as quiet, _Watcher(escapes, xs, mixing, quiet):
            return invoke(xs, constants)

    return run
