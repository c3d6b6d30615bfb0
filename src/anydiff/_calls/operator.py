"""What each operator is: a kernel, and the forms in which it returns the kernel's results."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from anydiff._calls.results import Form, hessian_blocks, itself, jacobian_blocks, like_x, like_y, value
from anydiff._kernels import first_order, maps, second_order
from anydiff._kernels.first_order import Kernel
from anydiff.errors import UnsupportedInputError


class Operator(NamedTuple):
    name: str
    kind: str
    """Its name without the lower orders that it also returns."""
    kernel: Kernel
    forms: tuple[Form, ...]
    """For each of the kernel's results."""
    keep: tuple[int, ...]
    """Which of them it returns."""
    order: int = 1
    seeded: bool = False
    scalar: bool = False
    """Whether `f` must return one real number."""
    batched: bool = False
    """Whether the seed and the product have one more leading axis."""
    stores: bool = False
    """Whether its last result is a `StoredDerivative`, which cannot come out of compiled code."""


def _pair(kernel: Kernel, *forms: Form, also: str = "", start: int = 0, **traits: bool) -> list[Operator]:
    """An operator, and its variant named `also`, which returns the orders from `start` on."""
    kind, order = kernel.__name__, len(forms)
    alone = Operator(kind, kind, kernel, (value, *forms), (order,), order, **traits)
    return [alone, alone._replace(name=f"{also or 'value'}_and_{kind}", keep=tuple(range(start, order + 1)))]


OPERATORS = {
    operator.name: operator
    for operator in (
        *_pair(first_order.pushforward, like_y, seeded=True),
        *_pair(first_order.pullback, like_x, seeded=True),
        *_pair(first_order.derivative, like_y),
        *_pair(first_order.gradient, like_x, scalar=True),
        *_pair(first_order.jacobian, jacobian_blocks),
        *_pair(second_order.second_derivative, like_y, like_y, also="value_derivative"),
        *_pair(second_order.hvp, like_x, like_x, also="gradient", start=1, seeded=True, scalar=True),
        *_pair(second_order.hessian, like_x, hessian_blocks, also="value_gradient", scalar=True),
    )
}


LINEARIZE = Operator("linearize", "linearize", maps.jacobian_map, (value, itself), (0, 1), stores=True)
LINEARIZE_GRADIENT = LINEARIZE._replace(
    kernel=maps.hessian_map, forms=(value, like_x, itself), keep=(0, 2), order=2, scalar=True
)


def operator_of(op: Callable[..., Any], batched: bool = False) -> Operator:
    """What one of the public functions stands for."""
    if getattr(op, "__module__", None) != "anydiff" or getattr(op, "__name__", None) not in OPERATORS:
        raise UnsupportedInputError(
            f"Expected one of anydiff's operators, but got {op!r:.80}.",
            "Pass the operator itself first, as in `prepare(anydiff.gradient, f, backend, x)`.",
        )
    operator = OPERATORS[op.__name__]
    if not batched:
        return operator
    if not operator.seeded:
        raise UnsupportedInputError(
            f"`{operator.name}` takes no seed, so it has nothing to batch.",
            "Leave out batched=True. It is for `pushforward`, `pullback`, `hvp` and their variants.",
        )
    return operator._replace(kernel=functools.partial(maps.for_batch, operator.kind), batched=True)
