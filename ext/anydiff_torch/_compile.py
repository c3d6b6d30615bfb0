"""`torch.compile` for an operator. Dynamo cannot follow the tape, so it is given a graph that was traced first."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import torch

from anydiff_torch._internals import in_forward_mode, trace_graph, transforming


def jit(f: Callable[..., Any]) -> Callable[..., Any]:
    compiled: Callable[..., Any] | None = None
    closure: list[Any] = []

    def run(*values: Any) -> Any:
        nonlocal compiled
        arrays = [
            torch.tensor(a, dtype=torch.float64 if type(a) is float else torch.complex128)
            if type(a) in (float, complex)
            else torch.as_tensor(a)
            for a in values
        ]
        if transforming() or in_forward_mode():
            return f(*arrays)
        if compiled is None:
            with torch.no_grad(), warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)
                graph = trace_graph(f, [a.detach() for a in arrays])
                closure.extend([*graph.parameters(), *graph.buffers()])
                candidate = torch.compile(graph, dynamic=False)
                candidate(*[a.detach() for a in arrays])
            compiled = candidate
        # The traced graph has no derivative of its own, so results that must stay on the tape are not compiled.
        if torch.is_grad_enabled() and any(a.requires_grad for a in (*arrays, *closure)):
            return f(*arrays)
        with torch.no_grad():
            return [result.clone() for result in compiled(*[a.detach() for a in arrays])]

    return run
