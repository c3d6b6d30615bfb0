"""A `torch.nn.Module` as `x`."""

from __future__ import annotations

from typing import Any

import torch


def parameters(module: torch.nn.Module) -> dict[str, Any]:
    """The trainable parameters. One that is tied appears once, under its first name."""
    # A plain tensor was put there by `with_parameters`, in the place of a trainable one.
    return {
        n: p for n, p in module.named_parameters() if p.requires_grad or not isinstance(p, torch.nn.Parameter)
    }


def with_parameters(module: torch.nn.Module, values: dict[str, Any]) -> torch.nn.Module:
    """A copy of the tree of modules that uses `values`, and has buffers of its own."""
    named = dict(module.named_parameters())
    replaced: dict[int, Any] = {id(named[name]): value for name, value in values.items()}
    replaced.update({id(buffer): buffer.clone() for buffer in module.buffers()})
    originals = list(module.modules())
    replaced.update({id(original): object.__new__(type(original)) for original in originals})

    def copied(value: Any) -> Any:
        if id(value) in replaced:
            return replaced[id(value)]
        if type(value) in (list, tuple):
            return type(value)(map(copied, value))
        if isinstance(value, dict) and type(value).__module__ in ("builtins", "collections"):
            result = value.copy()
            result.update({key: copied(item) for key, item in value.items()})
            return result
        return value

    for original in originals:
        state = {name: copied(value) for name, value in vars(original).items()}
        vars(replaced[id(original)]).update(state)
    result: torch.nn.Module = replaced[id(module)]
    return result
