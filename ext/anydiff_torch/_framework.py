"""torch's tensors, modules and tracing, as the core needs them."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import DLDeviceType

from anydiff.extend import Array, Arrays, Backend, Flat, Framework, Rule, Runner, Spec, errors
from anydiff_torch import _buffers, _fork, _modules, _transforms
from anydiff_torch._backend import Torch
from anydiff_torch._cuts import on_purpose
from anydiff_torch._fused import SpeltOut
from anydiff_torch._graph import depends_on_inputs, is_transformed, rewinder, state
from anydiff_torch._internals import (
    FUSED_ATTENTION,
    NO_TRACE,
    OVERWROTE,
    clear_transforms,
    fake_mode,
    frame_hook,
    in_forward_mode,
    is_fake,
    is_wrapped,
    is_zero,
    set_grad,
    transforming,
    unseen,
    unwrap,
    vmap,
)
from anydiff_torch._namespace import namespace_for
from anydiff_torch._runner import TorchRunner
from anydiff_torch._watch import Watch

_NO_SCOPE = Framework().scope(False)
_CPU = torch.device("cpu")


class TorchFramework(Framework):
    name = "torch"
    takes_numpy = False
    unlike_numpy = frozenset(("std", "var", "repeat", "transpose", "nonzero", "take"))
    fingerprint = operator.attrgetter("shape", "dtype", "device")

    # For the backend, which reaches them without importing the framework itself.
    pushforward = staticmethod(_transforms.pushforward)
    pullback = staticmethod(_transforms.pullback)
    linearize = staticmethod(_transforms.linearize)
    try_map = staticmethod(_transforms.try_map)

    def owns(self, cls: type) -> bool:
        return issubclass(cls, torch.Tensor)

    def namespace(self, like: Array) -> Any:
        return namespace_for(like)

    def special(self) -> Any:
        from anydiff_torch._special import special

        return special

    def default_real(self) -> str:
        return str(torch.get_default_dtype()).removeprefix("torch.")

    def device(self, a: Array) -> Any:
        return a.device if isinstance(a, torch.Tensor) else None

    def export(self, a: Array) -> Array:
        if a.dtype is torch.bfloat16:
            raise errors.UnsupportedInputError(
                "A bfloat16 tensor cannot leave torch, since NumPy has no such type.",
                "Use the backend Torch(), or convert the tensor with `.float()`.",
            )
        if a.layout is not torch.strided:
            raise errors.UnsupportedInputError(
                "A sparse tensor cannot leave torch.",
                "Use the backend Torch(), convert it with `.to_dense()`, or let `<f>` close over it.",
            )
        with unseen():
            for watch in state.watches:
                watch.see(a)
            if not transforming() and a.is_cpu and not is_wrapped(a) and not is_zero(a):
                return a.numpy(force=True)
            with self.isolate(False):
                value = _unwrapped(a).detach().resolve_conj().resolve_neg()
                if is_zero(value):  # Forward mode makes these, which have no memory.
                    value = torch.zeros(value.shape, dtype=value.dtype, device=value.device)
                return value.numpy() if value.is_cpu else value.contiguous()

    def adopt(self, a: Array, device: Any = None, *, copy: bool = False) -> Array:
        if isinstance(a, np.generic):
            a = np.array(a)
        elif not isinstance(a, np.ndarray):
            if not _can_share(a.__dlpack_device__()[0]):
                return self.adopt(Framework().adopt(a), device)
            a = torch.from_dlpack(a)  # type: ignore[attr-defined]
            return a.to(device or a.device, copy=copy)
        elif (
            copy or not a.flags.writeable or (not a.flags.c_contiguous and min(a.strides) <= 0) or a.size <= 1
        ):
            a = a.copy()
        return torch.from_numpy(a) if device is None or device == _CPU else torch.from_numpy(a).to(device)

    def on_buffers(self, platform: str) -> Callable[[Flat, Arrays, Arrays, int | None], None] | None:
        return _buffers.on_buffers(platform)

    def copy(self, a: Array) -> Array:
        return a.clone()

    def ones_like(self, a: Array) -> Array:
        return (
            torch.ones_like(a) if not transforming() else torch.ones(a.shape, dtype=a.dtype, device=a.device)
        )

    def astype(self, a: Array, dtype: str) -> Array:
        return a.to(getattr(torch, dtype))

    def parameters(self, model: object) -> dict[str, Array] | None:
        if isinstance(model, torch.jit.ScriptModule):
            raise errors.UnsupportedInputError(
                "x holds a TorchScript module, whose parameters cannot be replaced.",
                "Pass the module that was scripted.",
            )
        return _modules.parameters(model) if isinstance(model, torch.nn.Module) else None

    def with_parameters(self, model: Any, parameters: dict[str, Array]) -> Any:
        return _modules.with_parameters(model, parameters)

    def is_traced(self, a: Array) -> bool:
        return (a.requires_grad and torch.is_grad_enabled()) or is_transformed(a)

    def is_live(self, a: Array) -> bool:
        return is_transformed(a) or depends_on_inputs(a)

    def concrete(self, a: Array) -> Array | None:
        with unseen():
            for watch in state.watches:
                watch.see(a)
            if type(a) is not torch.Tensor and is_fake(a):
                return None
            if not is_wrapped(a):
                if not transforming():
                    return a.detach()
                with self.isolate(False):
                    return a.detach()
            with clear_transforms():
                value = _unwrapped(a)
                return value.detach() if value.shape == a.shape else None

    def stop_gradient(self, a: Array) -> Array:
        return on_purpose(a)

    def host(self) -> Backend:
        return Torch()

    def primitive(self, rule: Rule, xs: Arrays) -> Arrays:
        from anydiff_torch import _primitive

        return _primitive.bind(rule, xs)

    def map(self, f: Flat, batch: Arrays) -> Arrays:
        return vmap(f, batch)

    def abstract(self, f: Flat, specs: Sequence[Spec]) -> None:
        with fake_mode(allow_non_fake_inputs=True):
            f([torch.empty(spec.shape, dtype=getattr(torch, spec.dtype)) for spec in specs])

    def watch(self) -> Callable[[Arrays], AbstractContextManager[list[Array]]] | None:
        return Watch if torch.is_grad_enabled() or in_forward_mode() else None

    def tether(self, results: Arrays, strays: Arrays, error: errors.DifferentiationError) -> Arrays:
        from anydiff_torch import _primitive

        return _primitive.tether(results, strays, error)

    def scope(self, wide: bool, detached: bool = False) -> AbstractContextManager[Any]:
        scope = _NO_SCOPE
        if torch.is_inference_mode_enabled():
            scope = _outside_inference_mode()
        elif detached and not state.inputs and not transforming() and torch.is_grad_enabled():
            scope = _NoGrad()
        # A caller whose `x` is a tensor has chosen how to run torch in this process.
        return _fork.on_one_thread(scope) if _fork.inherited and detached else scope

    def isolate(self, wide: bool) -> AbstractContextManager[Any]:
        return clear_transforms() if transforming() else _NO_SCOPE

    def runner(self, check_cuts: bool) -> Runner:
        return TorchRunner(check_cuts)

    def replay(self) -> Callable[[], None]:
        return rewinder()

    def shield(self, f: Callable[..., Any]) -> Callable[..., Any]:
        if not torch.compiler.is_dynamo_compiling() and not frame_hook():
            return f
        from anydiff_torch._shield import shielded

        return lambda *args: shielded(f, *args)

    def blames_trace(self, error: Exception) -> bool:
        return any(text in str(error) for text in NO_TRACE)

    def overwrote(self, error: Exception) -> bool:
        return OVERWROTE in str(error)

    def remedy(self, error: Exception) -> Callable[[], AbstractContextManager[Any]] | None:
        if self.overwrote(error):
            return _saving_copies
        return SpeltOut if FUSED_ATTENTION in str(error) else None

    def lacks_mode(self, error: Exception) -> bool:
        return _transforms.lacks_mode(error)


@functools.cache
def _can_share(kind: int) -> bool:
    """Whether this torch has the kind of device that DLPack numbers so. If not, an array goes through the host."""
    return kind not in (DLDeviceType.kDLCUDA, DLDeviceType.kDLROCM) or torch.cuda.is_available()


class _NoGrad:
    """`torch.no_grad()` where grad mode is on, at a fraction of its cost."""

    def __enter__(self) -> None:
        set_grad(False)

    def __exit__(self, *exception: object) -> None:
        set_grad(True)


def _saving_copies() -> AbstractContextManager[Any]:
    """The tape keeps copies of what its pullback needs, so `f` may write to any array. `torch.func` forbids it."""
    if transforming() or in_forward_mode():
        return _NO_SCOPE
    # With hooks torch checks no versions, so each pullback gets a copy too, in case it writes to it.
    return torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), torch.clone)


def _unwrapped(a: Array) -> Array:
    while is_wrapped(a):
        a = unwrap(a)
    return a


@contextlib.contextmanager
def _outside_inference_mode() -> Iterator[None]:
    with torch.inference_mode(False), torch.no_grad():
        yield


TORCH = TorchFramework()
