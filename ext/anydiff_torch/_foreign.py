"""Others' `torch.autograd.Function`s, whose `backward` may or may not be differentiable."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from anydiff.extend import errors
from anydiff_torch._internals import ERROR_NODE


def is_foreign(kind: type) -> bool:
    return issubclass(kind, BackwardCFunction) and "AnydiffRule" not in kind.__name__


@contextlib.contextmanager
def checking_backward(graph: Iterable[Any]) -> Iterator[None]:
    """Refuse a `backward` that leaves the graph, since a second derivative would silently lack its term.

    It is linear in its seeds, so if they are on the graph, a result that is not zero must be too.
    """
    with contextlib.ExitStack() as hooks:
        for node in graph:
            if is_foreign(type(node)):
                hooks.enter_context(node.register_prehook(_on_graph))
                hooks.enter_context(node.register_hook(functools.partial(_check, node.name())))
        yield


def _on_graph(seeds: Any) -> Any:
    return tuple(s if s is None or s.requires_grad else s.detach().requires_grad_() for s in seeds)


def _check(name: str, results: Any, seeds: Any) -> None:
    for result in results:
        if result is None:
            continue
        if (result.grad_fn and result.grad_fn.name().endswith(ERROR_NODE)) or (
            not result.requires_grad and torch.any(result)
        ):
            raise errors.UntraceableError(
                f"`<f>` uses {name.removesuffix('Backward')}, whose backward cannot be differentiated again.",
                "Write its backward with torch operations, or use `SecondOrder(FiniteDiff(), Torch())`.",
            )
