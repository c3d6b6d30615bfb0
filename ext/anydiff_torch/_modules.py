"""A `torch.nn.Module` as `x`."""

from __future__ import annotations

import contextlib
import functools
import operator
import types
from typing import Any

import torch

from anydiff_torch._internals import own_parameters


def _named(module: torch.nn.Module) -> dict[str, Any]:
    """`named_parameters`, which cannot take another framework's arrays. A tied one has its first name only."""
    found: dict[int, tuple[str, Any]] = {}
    for prefix, part in module.named_modules():
        for name, p in own_parameters(part).items():
            if p is not None:
                found.setdefault(id(p), (f"{prefix}.{name}" if prefix else name, p))
    return dict(found.values())


def parameters(module: torch.nn.Module) -> dict[str, Any]:
    """The trainable parameters. Any plain array was put in the place of one by `with_parameters`."""
    return {
        n: p for n, p in _named(module).items() if not isinstance(p, torch.nn.Parameter) or p.requires_grad
    }


def with_parameters(module: torch.nn.Module, values: dict[str, Any]) -> torch.nn.Module:
    """A copy of the tree of modules that uses `values`, and has buffers of its own."""
    named = _named(module)
    replaced: dict[int, Any] = {id(named[name]): value for name, value in values.items()}
    replaced.update({id(buffer): buffer.clone() for buffer in module.buffers()})
    originals = list(module.modules())
    replaced.update({id(original): object.__new__(type(original)) for original in originals})

    def copied_cell(cell: types.CellType) -> types.CellType:
        with contextlib.suppress(ValueError, KeyError):
            return types.CellType(replaced[id(cell.cell_contents)])
        return cell

    def copied(value: Any) -> Any:
        if id(value) in replaced:
            return replaced[id(value)]
        # A module may reach itself through a bound method, a partial or a closure.
        if isinstance(value, types.MethodType) and id(value.__self__) in replaced:
            return types.MethodType(value.__func__, replaced[id(value.__self__)])
        if type(value) is functools.partial:
            return functools.partial(copied(value.func), *copied(value.args), **copied(value.keywords))
        if isinstance(value, types.FunctionType) and value.__closure__:
            cells = tuple(map(copied_cell, value.__closure__))
            if any(map(operator.is_not, cells, value.__closure__)):
                function = types.FunctionType(
                    value.__code__, value.__globals__, None, value.__defaults__, cells
                )
                function.__kwdefaults__ = value.__kwdefaults__
                return function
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
