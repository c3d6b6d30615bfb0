"""torch as a host: one `autograd.Function` applies any rule, and its derivatives apply it again."""

from __future__ import annotations

from typing import Any

import torch

from anydiff.extend import Array, Arrays, Rule, Spec, errors, received
from anydiff_torch._framework import TORCH
from anydiff_torch._graph import state
from anydiff_torch._internals import (
    bare_apply,
    in_forward_mode,
    is_legacy_batch,
    is_wrapped,
    transforming,
    will_execute,
)


def _zeros(spec: Spec, device: torch.device) -> Array:
    return torch.zeros(spec.shape, dtype=getattr(torch, spec.dtype), device=device)


def _evaluate(rule: Rule, active: tuple[int, ...], xs: Arrays) -> tuple[Array, ...]:
    device = xs[0].device
    if state.transposing and rule.is_linear:
        return tuple([_zeros(spec, device) for spec in rule.outputs()])
    return tuple(received(rule.evaluate(xs, active), TORCH, device))


def _save(ctx: Any, rule: Rule, xs: Arrays, ys: Arrays) -> None:
    ctx.rule, ctx.count = rule, len(xs)
    ctx.set_materialize_grads(False)
    kept = (*xs, *ys) if rule.reads_outputs else xs
    ctx.save_for_backward(*kept)
    if in_forward_mode():
        ctx.save_for_forward(*kept)


def _is_needed(node: Any) -> bool:
    """Whether the backward pass that is running goes on to `node`."""
    try:
        return node is not None and will_execute(node)
    except RuntimeError:
        return True  # It is a leaf whose gradient `autograd.grad` was asked for.


def _backward(ctx: Any, *dys: Array) -> tuple[Array, ...]:
    if any(dy is not None and is_legacy_batch(dy) for dy in dys):
        raise errors.UntraceableError(
            "A wrapped function cannot take the batches of `vectorize=True` or `is_grads_batched=True`.",
            "Use `torch.func.jacrev` or `anydiff.jacobian`, which batch the passes too.",
        )
    saved, count = ctx.saved_tensors, ctx.count
    wanted = [i for i, needed in enumerate(ctx.needs_input_grad[2:]) if needed]
    if len(wanted) > 1:
        wanted = [i for i in wanted if _is_needed(ctx.next_functions[i][0])]
    return None, None, *ctx.rule.pullback(TORCH, saved[:count], saved[count:], dys, tuple(wanted))


def _jvp(ctx: Any, _rule: None, _active: None, *dxs: Array) -> tuple[Array, ...]:
    saved, count = ctx.saved_tensors, ctx.count
    dys = ctx.rule.pushforward(TORCH, saved[:count], saved[count:], dxs)
    pairs = zip(dys, ctx.rule.outputs(), strict=True)
    return tuple(
        [_zeros(spec, saved[0].device) if dy is None and spec.is_inexact else dy for dy, spec in pairs]
    )


class AnydiffRule(torch.autograd.Function):
    """The form that is quick to apply."""

    @staticmethod
    def forward(ctx: Any, rule: Rule, active: tuple[int, ...], *xs: Array) -> tuple[Array, ...]:
        ys = _evaluate(rule, active, xs)
        _save(ctx, rule, xs, ys)
        return ys

    backward = staticmethod(_backward)
    jvp = staticmethod(_jvp)


class AnydiffRuleInFunc(torch.autograd.Function):
    """The form that `torch.func` requires."""

    @staticmethod
    def forward(rule: Rule, active: tuple[int, ...], *xs: Array) -> tuple[Array, ...]:
        return _evaluate(rule, active, xs)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        _save(ctx, inputs[0], inputs[2:], output)

    backward = staticmethod(_backward)
    jvp = staticmethod(_jvp)

    @staticmethod
    def vmap(info: Any, in_dims: Any, rule: Rule, active: Any, *xs: Array) -> tuple[Arrays, tuple[int, ...]]:
        axes = in_dims[2:]
        batched = tuple([i for i, axis in enumerate(axes) if axis is not None])
        moved = [x if axis is None else x.movedim(axis, 0) for x, axis in zip(xs, axes, strict=True)]
        ys = bind(rule.batched(batched, info.batch_size), moved)
        return tuple(ys), (0,) * len(ys)


_apply = bare_apply(AnydiffRule)


def bind(rule: Rule, xs: Arrays) -> Arrays:
    active = tuple([i for i, x in enumerate(xs) if x.requires_grad and not rule.is_linear])
    function: Any = AnydiffRuleInFunc if transforming() else AnydiffRule
    plain = function is AnydiffRule and not any(map(is_wrapped, xs))
    ys: Arrays = (_apply if plain else function.apply)(rule, active, *xs)
    return ys


class AnydiffRuleMissing(torch.autograd.Function):
    """A zero that stands for an unknown dependence, and raises if a derivative is sent through it."""

    generate_vmap_rule = True

    @staticmethod
    def forward(error: errors.DifferentiationError, *strays: Array) -> Array:
        return torch.zeros(())

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.error = inputs[0]

    @staticmethod
    def backward(ctx: Any, *seeds: Array) -> Any:
        raise ctx.error


def tether(results: Arrays, strays: Arrays, error: errors.DifferentiationError) -> Arrays:
    zero = AnydiffRuleMissing.apply(error, *strays)  # type: ignore[no-untyped-call]
    return [a + zero if a.is_floating_point() or a.is_complex() else a for a in results]
