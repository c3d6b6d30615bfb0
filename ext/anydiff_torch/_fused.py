"""torch's fused operations, spelt out.

Fused attention has no second derivative.

For the normalisations, the backward of the backward takes the mean and the variance as constants. That is
right for a second derivative by two pullbacks, but wrong, without any error, once a pushforward through them is
differentiated.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from anydiff_torch._internals import FUSED_NODES, plain_attention


def is_fused(node: type) -> bool:
    return any(name in node.__name__ for name in FUSED_NODES)


def _normalised(x: Any, axes: list[int], eps: float) -> Any:
    centred = x - x.mean(axes, keepdim=True)
    return centred * torch.rsqrt((centred**2).mean(axes, keepdim=True) + eps)


def _affine(x: Any, weight: Any, bias: Any, shape: list[int]) -> Any:
    x = x if weight is None else x * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


def _layer_norm(
    input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    axes = list(range(-len(normalized_shape), 0))
    return _affine(_normalised(input, axes, eps), weight, bias, list(normalized_shape))


def _batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """The running statistics were updated by the run that found a fused operation."""
    shape = [-1] + [1] * (input.ndim - 2)
    if training:
        return _affine(_normalised(input, [0, *range(2, input.ndim)], eps), weight, bias, shape)
    return _affine(
        (input - running_mean.reshape(shape)) * torch.rsqrt(running_var.reshape(shape) + eps),
        weight,
        bias,
        shape,
    )


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Any:
    if attn_mask is not None and attn_mask.dtype is torch.bool:
        attn_mask = torch.zeros_like(attn_mask, dtype=query.dtype).masked_fill(~attn_mask, -torch.inf)
    return plain_attention(query, key, value, attn_mask, dropout_p, is_causal, **options)[0]


def _multi_head_attention(*args: Any, need_weights: bool = True, **options: Any) -> Any:
    """Asking for the weights makes torch take the plain way."""
    output, weights = functional.multi_head_attention_forward(*args, need_weights=True, **options)  # type: ignore[misc]
    return output, weights if need_weights else None


_PLAIN: dict[Any, Any] = {
    functional.layer_norm: _layer_norm,
    functional.batch_norm: _batch_norm,
    functional.scaled_dot_product_attention: _attention,
    functional.multi_head_attention_forward: _multi_head_attention,
}


class SpeltOut(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _PLAIN.get(func, func)(*args, **(kwargs or {}))
