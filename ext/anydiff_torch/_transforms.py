"""Derivatives from torch's tape, which is faster than `torch.func`.

A pushforward is the pullback of a pullback: torch's own forward mode is not thread-safe and does not nest.
That mode is kept for a `torch.autograd.Function`, whose `backward` cannot be assumed to be differentiable.
"""

from __future__ import annotations

import functools
import threading
from typing import Any

import torch
from torch.autograd import forward_ad

from anydiff.extend import Arrays, Flat, Linearization
from anydiff_torch import _foreign, _fused
from anydiff_torch._graph import has_other_leaves, nodes, state
from anydiff_torch._internals import (
    NO_MODE,
    can_clear_transforms,
    clear_transforms,
    in_forward_mode,
    is_wrapped,
    run_backward,
    set_grad,
    transforming,
    vmap,
)

_forward_lock = threading.RLock()
_FEW_PASSES = 4
"""Up to this many, a loop is quicker than `vmap`."""


def lacks_mode(error: Exception) -> bool:
    return type(error) in (RuntimeError, NotImplementedError) and any(text in str(error) for text in NO_MODE)


class _Tape:
    """One recorded run of `f`. Its results stay on the graph if anything that they depend on is on one."""

    __slots__ = ("_is_first", "_outputs", "_transposed", "_xs", "keep", "ys")

    def __init__(self, f: Flat, xs: Arrays, keep: bool | None = None) -> None:
        self._transposed: _Tape | None = None
        if transforming() or in_forward_mode():
            self.keep = True
            self.ys = torch.func.vjp(lambda *own: self._record(f, own) or [own[0]], *xs)[0][
                : len(self._outputs)
            ]
            return
        enabled = torch.is_grad_enabled()
        own, is_nested = [], False
        for x in xs:
            if enabled and x.requires_grad:
                own.append(x.view_as(x))
                is_nested = True
            else:
                own.append((x.clone() if x.is_inference() else x.detach()).requires_grad_())
        set_grad(True)
        try:
            ys = self._record(f, own)
        finally:
            set_grad(enabled)
        if keep is None:
            keep = enabled and (is_nested or has_other_leaves(ys, own))
        self.keep = keep
        self.ys = ys if keep else [*map(torch.Tensor.detach, ys)]

    def _record(self, f: Flat, xs: Arrays) -> Arrays:
        outer, first_runs = state.inputs, state.first_runs
        state.inputs = (*outer, *xs)
        try:
            self._xs, self._outputs = tuple(xs), list(f(xs))
        finally:
            state.inputs = outer
        self._is_first = state.first_runs != first_runs
        return self._outputs

    def pull(self, dys: Arrays, retain: bool = True) -> Arrays:
        ys, seeds, create = [], [], self.keep
        for y, dy in zip(self._outputs, dys, strict=True):
            if dy is not None and y.requires_grad:
                ys.append(y)
                seeds.append(dy)
                create = create or dy.requires_grad
        if not ys:
            return [None] * len(self._xs)
        create = create and torch.is_grad_enabled()
        options = (tuple(ys), tuple(seeds), retain or create or self.keep, create, self._xs, True, False)
        dxs: Arrays
        if self._is_first and create and state.inputs and not transforming():
            with _foreign.checking_backward(nodes(ys, self._xs)):
                dxs = run_backward(*options)
        else:
            dxs = run_backward(*options)
        return dxs

    def push(self, dxs: Arrays) -> Arrays:
        transposed = self._transposed
        if transposed is None:
            if is_wrapped(self._xs[0]):
                return self._transpose().pull(dxs)
            with clear_transforms():  # It must outlive a `vmap` over `dxs`.
                transposed = self._transposed = self._transpose()
        return transposed.pull(dxs)

    def _transpose(self) -> _Tape:
        seeds = [torch.zeros(y.shape, dtype=y.dtype, device=y.device) for y in self.ys]
        return _Tape(self._pull_zeros, seeds, self.keep)

    def _pull_zeros(self, dys: Arrays) -> Arrays:
        outer, state.transposing = state.transposing, True
        try:
            dxs = self.pull(dys)
        finally:
            state.transposing = outer
        return [torch.zeros(()) if dx is None else dx for dx in dxs]

    def kinds(self) -> set[type]:
        """The types of its nodes."""
        return set(map(type, nodes(self._outputs, self._xs)))


def _refuse(dxs: Arrays) -> Arrays:
    raise NotImplementedError(
        "In forward mode, the derivative for a fused normalisation cannot be differentiated."
    )


def _for_pushing(f: Flat, xs: Arrays) -> tuple[_Tape, Flat | None]:
    """A tape, and its pushforward unless torch's own forward mode must be asked."""
    tape = _Tape(f, xs)
    graph = tape.kinds()
    if tape.keep and any(map(_fused.is_fused, graph)):
        with _fused.SpeltOut():
            tape = _Tape(f, xs)
        graph = tape.kinds()
        if any(map(_fused.is_fused, graph)):
            return tape, _refuse
    return tape, None if any(map(_foreign.is_foreign, graph)) else tape.push


def pullback(f: Flat, xs: Arrays) -> tuple[Arrays, Flat]:
    tape = _Tape(f, xs)
    return tape.ys, functools.partial(tape.pull, retain=False)


def linearize(f: Flat, xs: Arrays) -> Linearization:
    tape, push = _for_pushing(f, xs)
    return tape.ys, push, tape.pull


def pushforward(f: Flat, xs: Arrays, dxs: Arrays) -> tuple[Arrays, Arrays]:
    tape, push = _for_pushing(f, xs)
    if push:
        try:
            return tape.ys, push(dxs)
        except RuntimeError as error:
            if push is _refuse or not lacks_mode(error):
                raise
    with _forward_lock:
        if transforming() or in_forward_mode():
            result: Any = torch.func.jvp(lambda *xs: list(f(xs)), tuple(xs), tuple(dxs))
            return result[0], result[1]
        with forward_ad.dual_level():
            duals = [forward_ad.make_dual(x.clone(), dx.clone()) for x, dx in zip(xs, dxs, strict=True)]
            pairs = [forward_ad.unpack_dual(y) for y in f(duals)]
        return [pair.primal for pair in pairs], [pair.tangent for pair in pairs]


def try_map(f: Flat, batch: Arrays) -> Arrays | None:
    if next(a for a in batch if a is not None).shape[0] <= _FEW_PASSES or not can_clear_transforms:
        return None
    try:
        return vmap(f, batch)
    except (RuntimeError, UserWarning):
        return None  # An operation has no batching rule. Any other fault comes up again in the loop.
