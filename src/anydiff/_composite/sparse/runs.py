"""Running one of the sparse kernels through the core, and reading what it returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from anydiff._calls.operation import Operation
from anydiff._calls.results import Result
from anydiff._composite.sparse.kernels import Form
from anydiff._kernels.first_order import Kernel
from anydiff._protocol.arrays import Array, Arrays
from anydiff._running.flat import FlatFunction
from anydiff._values.arrays import framework_of, to_numpy
from anydiff.errors import UntraceableError


class Outcome(NamedTuple):
    """What a kernel returned."""

    form: Form
    arrays: list[Array]
    values: tuple[Any, ...]
    """The value, and for a Hessian the gradient."""
    aux: Any


class FormChanged(Exception):
    """Other arguments gave the output another size or dtype."""


def running(kernel: Kernel, whole: Operation, *, seeded: bool, quiet: bool) -> Operation:
    """What runs `kernel` in the place of the operator of `whole`."""
    operator = whole.operator
    forms, keep = (*operator.forms[:-1], _own_result), tuple(range(operator.order + 1))
    operator = operator._replace(kernel=kernel, forms=forms, keep=keep, seeded=seeded)
    return whole.like(operator=operator, quiet=whole.quiet or quiet)


def running_alone(kernel: Kernel, whole: Operation) -> Operation:
    """What runs `kernel` for its own result only, uncompiled."""
    operator = whole.operator._replace(kernel=kernel, forms=(_own_result,), keep=(0,), seeded=False)
    return whole.like(operator=operator, prepared=False)


def _own_result(f: FlatFunction, found: tuple[Form, Arrays], like: Array, real: str) -> Result:
    form, arrays = found
    return (lambda arrays: (form, *arrays)), arrays


def read_outcome(result: Any, has_aux: bool) -> Outcome:
    (*values, (form, *arrays)), aux = result if has_aux else (result, None)
    return Outcome(form, list(map(_plain, arrays)), tuple(values), aux)


def _plain(a: Array) -> Array:
    if type(a) is np.ndarray:
        return a
    refuse_transformed([a])
    return np.array(to_numpy(a))


def refuse_transformed(arrays: Sequence[Array]) -> None:
    if any(framework_of(a).is_live(a) for a in arrays):
        raise UntraceableError(
            "The sparse derivative of `<f>` is a SciPy matrix, which cannot be traced or differentiated.",
            "Inside another operator, or under `jax.jit` and the like, use the backend without `Sparse`.",
        )
