"""What is being recorded, and by whom: the state of torch's transformations and the shape of its graph."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.autograd import forward_ad

from anydiff_torch._internals import forward_level, is_dead, is_wrapped, transforming


class _State(threading.local):
    inputs: tuple[Any, ...] = ()
    """The inputs of the functions that are being recorded for an operator now."""
    first_runs = 0
    """Counts the runs that were a function's first, after which the costly checks are made."""
    watches: tuple[Any, ...] = ()
    transposing = False
    """Whether the backward pass that is running has zeros for seeds, and is run only for its graph."""


state = _State()


def is_transformed(a: Any) -> bool:
    """Whether `a` belongs to a running `torch.func` transformation or has a forward-mode tangent."""
    if is_wrapped(a) and transforming() and not is_dead(a):
        return True
    return forward_level() >= 0 and forward_ad.unpack_dual(a).tangent is not None


def rewinder() -> Callable[[], None]:
    """A function that sets torch's random generators back to where they are now."""
    cpu, kind = torch.get_rng_state(), torch.accelerator.current_accelerator(check_available=True)
    module: Any = kind and torch.get_device_module(kind)
    # Asking a GPU for its state would start it.
    started = module and getattr(module, "is_initialized", lambda: True)()
    states = [module.get_rng_state(i) for i in range(module.device_count())] if started else []

    def rewind() -> None:
        torch.set_rng_state(cpu)
        for index, saved in enumerate(states):
            module.set_rng_state(saved, index)

    return rewind


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    """The tensors among the arguments or results of a torch function."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)


def nodes(tensors: Iterable[Any], starts: Iterable[Any] = ()) -> Iterator[Any]:
    """Each node of the graph that leads from `starts`, or from the leaves, to `tensors`."""
    seen = {None, *(t.grad_fn for t in starts)}
    stack = list({t.grad_fn for t in tensors} - seen)
    seen.update(stack)
    while stack:
        yield (node := stack.pop())
        for parent, _ in node.next_functions:
            if parent not in seen:
                seen.add(parent)
                stack.append(parent)


def has_other_leaves(ys: Iterable[Any], leaves: Iterable[Any]) -> bool:
    """Whether `ys` depend on a tensor that requires grad, besides `leaves`. It is on the path of every call."""
    own = set(map(id, leaves))
    stack = []
    for y in ys:
        if (node := y.grad_fn) is not None:
            stack.append(node)
        elif y.requires_grad and id(y) not in own:
            return True
    seen = {None, *stack}
    for node in stack:
        if parents := node.next_functions:
            for parent, _ in parents:
                if parent not in seen:
                    seen.add(parent)
                    stack.append(parent)
        elif (leaf := getattr(node, "variable", None)) is not None and id(leaf) not in own:
            return True
    return False


def depends_on_inputs(a: Any) -> bool:
    """Whether `a` depends on the inputs of an operator that is running."""
    if not (state.inputs and a.requires_grad):
        return False
    leaves, inner = set(map(id, state.inputs)), {x.grad_fn for x in state.inputs}
    return id(a) in leaves or any(
        n in inner or id(getattr(n, "variable", None)) in leaves for n in nodes([a])
    )
