"""All that the extension takes from torch beyond its public API: private names, and the wording of errors.

Each name has a fallback, or else only the feature that needs it raises. `tests/versions/` tests them all.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode

from anydiff.extend import Arrays, Flat, Internals

names = Internals("torch", torch.__version__)
Scope = Callable[[], AbstractContextManager[Any]]
Test = Callable[[Any], bool]

# Messages

NO_NUMPY = "Can't call numpy() on Tensor that requires grad"
NO_TRACE = (NO_NUMPY, "Cannot access data pointer", "requires_grad=True to a scalar")
"""A traced tensor went where it cannot."""
NO_MODE = (
    "You must implement the jvp function",
    "You must implement either the backward or vjp",
    "Trying to use forward AD with",
    "the derivative for",
    "derivative for aten::",
    "must override the setup_context",
    "does not have vmap support",
)
"""An operation has no derivative in the mode that was tried."""
NEEDS_MIXING = (
    *("numpy.", "numpy()", "numpy array", "NumPy array", "doesn't have storage", "__array_wrap__"),
    *("same dtype", "scalar type", "dtypes match", "to have dtype", "expected dtype"),
    "step must be greater than zero",
)
"""torch refuses a NumPy operand, two precisions, or `x[::-1]`."""
OVERWROTE = "modified by an inplace operation"
WROTE_TO_LEAF = "leaf Variable"
FUSED_ATTENTION = "_scaled_dot_product"

# The names of the graph's nodes

STEP_NODES = ("RoundBackward", "FloorBackward", "CeilBackward", "TruncBackward", "SignBackward")
FUSED_NODES = ("BatchNorm", "LayerNorm", "FusedRmsNorm")
ERROR_NODE = "Error"
"""It follows a `backward` that is marked `once_differentiable`."""


# The tape


def _run_backward(ys: Any, seeds: Any, retain: bool, create: bool, xs: Any, *options: bool) -> Any:
    return torch.autograd.grad(ys, xs, seeds, retain, create, allow_unused=True)


run_backward: Callable[..., Arrays] = names.find(
    "torch.autograd:Variable._execution_engine.run_backward", _run_backward
)
set_grad = names.find("torch._C:_set_grad_enabled", torch.set_grad_enabled)
will_execute: Test = names.find("torch._C:_will_engine_execute_node", lambda node: True)

version: Callable[[Any], int] = (
    operator.attrgetter("_version") if names.find("torch:Tensor._version") else lambda tensor: 1
)
"""How often a tensor was written to. If that is unknown, it was, so `f` always gets copies."""

_node_numbers = names.find("torch.autograd:_get_sequence_nr")
_has_numbers = all([_node_numbers, names.find("torch.autograd.graph:Node._sequence_nr")])
next_node_number: Callable[[], int] = _node_numbers if _has_numbers else int


def is_older(node: Any, number: int) -> bool:
    """Whether `node` may have been made before `next_node_number` gave `number`."""
    return not _has_numbers or bool(node._sequence_nr() < number)


def bare_apply(function: Any) -> Any:
    """`function.apply`, less the part that only `torch.func` needs."""
    return getattr(super(torch.autograd.Function, function), "apply", function.apply)


# Forward mode


def _forward_level() -> int:
    try:
        forward_ad.make_dual(torch.zeros(()), torch.zeros(()))
    except RuntimeError:
        return -1
    return 0


_has_level = names.find("torch.autograd.forward_ad:_current_level") is not None
forward_level: Callable[[], int] = (
    functools.partial(getattr, forward_ad, "_current_level") if _has_level else _forward_level
)
"""Negative outside `dual_level`."""


def in_forward_mode() -> bool:
    return forward_level() >= 0


def _is_zero(tensor: Any) -> bool:
    return bool(tensor.numel() and not tensor.data_ptr())


is_zero: Test = names.find("torch:Tensor._is_zerotensor", _is_zero)
"""Whether it is one of the zeros that forward mode makes, which have no memory."""


# torch.func


class _Probe(torch.autograd.Function):
    """`torch.func` refuses a function that has no `setup_context`."""

    @staticmethod
    def forward(ctx: Any) -> None:
        pass


def _transforming() -> bool:
    try:
        _Probe.apply()  # type: ignore[no-untyped-call]
    except RuntimeError:
        return True
    return False


def _unwrap(tensor: Any) -> Any:
    return torch.func.debug_unwrap(tensor, recurse=False)


transforming: Callable[[], bool] = names.find("torch._C:_are_functorch_transforms_active", _transforming)
unwrap = names.find("torch._C._functorch:get_unwrapped", _unwrap)
is_wrapped: Test = names.find(
    "torch._C._functorch:is_functorch_wrapped_tensor", lambda tensor: _unwrap(tensor) is not tensor
)
is_dead: Test = names.find("torch._C._functorch:is_dead_tensor_wrapper", lambda tensor: False)
is_legacy_batch: Test = names.find("torch._C._functorch:is_legacy_batchedtensor", lambda tensor: False)
_IN_FUNC = "Working inside `torch.func`"
_batch_axis = names.require("torch._C._functorch:maybe_get_bdim", _IN_FUNC)


def first_of_batches(tensor: Any) -> Any:
    """The plain tensor inside the wrappers of `torch.func`; under `vmap`, the first of the batch."""
    axes = []
    while is_wrapped(tensor):
        inner = unwrap(tensor)
        if inner.ndim > tensor.ndim:
            axes.append(_batch_axis(tensor))
        tensor = inner
    for axis in reversed(axes):
        tensor = tensor.select(axis, 0)
    return tensor


def _scope_for_func(name: str) -> Scope:
    """A scope that steps out of `torch.func`. If it is missing, nothing else is lost."""
    refuse = names.refusal(name, _IN_FUNC)
    scope: Scope = names.find(name, lambda: refuse() if transforming() else contextlib.nullcontext())
    return scope


_CLEAR = "torch._functorch.pyfunctorch:temporarily_clear_interpreter_stack"
clear_transforms = _scope_for_func(_CLEAR)
can_clear_transforms = names.found[_CLEAR]
outside_func = _scope_for_func("torch._C:_DisableFuncTorch")

_load_rules = names.find("torch._functorch.predispatch:lazy_load_decompositions")
_enter_vmap = names.find("torch._C._functorch:_vmap_increment_nesting")
_leave_vmap = names.find("torch._C._functorch:_vmap_decrement_nesting")
_add_axis = names.find("torch._C._functorch:_add_batch_dim")
_remove_axis = names.find("torch._C._functorch:_remove_batch_dim")


def _quick_vmap(f: Flat, batch: Arrays) -> Arrays:
    size = next(a for a in batch if a is not None).shape[0]
    _load_rules()
    level = _enter_vmap(size, "same")
    try:
        results = f([None if a is None else _add_axis(a, 0, level) for a in batch])
        return [None if a is None else _remove_axis(a, level, size, 0) for a in results]
    finally:
        _leave_vmap()


def _public_vmap(f: Flat, batch: Arrays) -> Arrays:
    results: list[Any] = []

    def on_tensors(given: dict[int, Any]) -> dict[int, Any]:
        results.extend(f([given.get(i) for i in range(len(batch))]))
        return _present(results)

    mapped = torch.func.vmap(on_tensors, randomness="same")(_present(batch))
    return [mapped.get(i) for i in range(len(results))]


def _present(arrays: Arrays) -> dict[int, Any]:
    return {i: a for i, a in enumerate(arrays) if a is not None}


vmap = _quick_vmap if all([_load_rules, _enter_vmap, _leave_vmap, _add_axis, _remove_axis]) else _public_vmap
"""`torch.func.vmap` on flat lists, in which `None` is allowed."""


# Modes


class _Hidden(threading.local):
    now = False


hidden = _Hidden()
"""Whether our own modes must look away by themselves, for want of torch's switch."""


@contextlib.contextmanager
def _hide() -> Iterator[None]:
    outer, hidden.now = hidden.now, True
    try:
        yield
    finally:
        hidden.now = outer


unseen: Scope = names.find("torch._C:DisableTorchFunction", _hide)
"""A scope that no `TorchFunctionMode` looks into."""

_push = names.find("torch._C:_push_on_torch_function_stack")
_pop = names.find("torch._C:_pop_torch_function_stack")
push_mode: Callable[[Any], Any] = _push if _push and _pop else TorchFunctionMode.__enter__


def pop_mode(mode: Any) -> None:
    if push_mode is _push:
        _pop()
    else:
        TorchFunctionMode.__exit__(mode, None, None, None)


# The compiler

frame_hook = names.find(
    "torch._C:_dynamo.eval_frame.get_eval_frame_callback", lambda: "torch._dynamo" in sys.modules
)
"""Its result is true if `torch.compile` may trace the next Python frame."""
is_fake: Test = names.find("torch._subclasses.fake_tensor:is_fake", lambda tensor: False)
fake_mode = names.require("torch._subclasses.fake_tensor:FakeTensorMode", "Finding shapes without values")


def trace_graph(f: Callable[..., Any], tensors: Arrays) -> Any:
    """The `torch.fx` graph of `f`. Its module is looked up this late because it is slow to import."""
    make_fx = names.require("torch.fx.experimental.proxy_tensor:make_fx", "Compiling")
    return make_fx(f, tracing_mode="fake", _allow_non_fake_inputs=True)(*tensors)


# Modules

plain_attention = names.require(
    "torch:ops.aten._scaled_dot_product_attention_math", "A second derivative of fused attention"
)


def own_parameters(module: Any) -> dict[str, Any]:
    """Those of `module` but not of its children. Unlike the public way, it can hold another framework's arrays."""
    parameters = getattr(module, "_parameters", None)
    return dict(module.named_parameters(recurse=False)) if parameters is None else parameters
