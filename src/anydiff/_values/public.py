"""The public helpers for portable code."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._protocol.arrays import Array, Spec
from anydiff._values import tree
from anydiff._values.arguments import stand_in
from anydiff._values.arrays import (
    at_precision,
    cast,
    convert,
    framework_of,
    leading,
    namespace_of,
    owner,
    precision,
)
from anydiff._values.describe import describe
from anydiff._values.layout import read_input
from anydiff._values.leaves import as_array
from anydiff._values.numpy_namespace import NUMPY_NAMESPACE
from anydiff._values.observations import note_own_derivative
from anydiff.errors import TangentMismatchError


def namespace(*values: Any) -> Any:
    """The Array API namespace for arrays, or trees of them. Any framework's array outranks NumPy's.

    >>> import anydiff as ad
    >>> float(ad.derivative(lambda t: ad.namespace(t).sin(t), ad.Torch(), 0.0))
    1.0
    """
    if len(values) == 1 and (framework := owner(values[0])):
        xp = framework.namespace(values[0])
    elif (leaf := stand_in(values)) is not None:
        xp = leaf.__array_namespace__()
    else:
        xp = namespace_of(*filter(owner, tree.flatten(values)[0]))
    return NUMPY_NAMESPACE if xp is np else xp


def stop_gradient(x: Any) -> Any:
    """`x`, any tree, as a constant to every exact backend. Finite differences cannot honour it.

    >>> import anydiff as ad
    >>> float(ad.derivative(lambda t: t * ad.stop_gradient(t), ad.Jax(), 3.0))
    3.0
    """
    if (leaf := stand_in(x)) is not None:
        return leaf.__anydiff_call__(stop_gradient, (x,), {})
    note_own_derivative()
    leaves, structure = tree.flatten(x)
    return tree.unflatten(structure, [framework_of(a).stop_gradient(a) if owner(a) else a for a in leaves])


def ravel(x: Any) -> tuple[Array, Callable[[Array], Any]]:
    """`(vector, unravel)`: the differentiated leaves of a tree end to end, and the way back.

    A complex vector for a tree of real leaves gives complex leaves, as `ComplexStep` needs.

    >>> import anydiff as ad, numpy as np
    >>> vector, unravel = ad.ravel({"w": np.array([1.0, 2.0]), "b": 3.0, "n": 5})
    >>> unravel(2 * vector)
    {'w': array([2., 4.]), 'b': np.float64(6.0), 'n': 5}
    """
    if (leaf := stand_in(x)) is not None:
        flat: tuple[Array, Callable[[Array], Any]] = leaf.__anydiff_call__(ravel, (x,), {})
        return flat
    layout, arrays = read_input(x)
    specs, others = layout.specs[: layout.active], arrays[layout.active :]
    lead = leading(arrays[: layout.active])
    framework, xp = framework_of(lead), namespace_of(lead)
    dtype = at_precision(max(specs, key=lambda spec: spec.is_complex), precision(specs)).dtype
    parts = [cast(convert(a, framework, framework.device(lead)), dtype) for a in arrays[: layout.active]]
    ends = list(itertools.accumulate(spec.size for spec in specs))
    has_complex_leaf = any(spec.is_complex for spec in specs)

    def piece(vector: Array, spec: Spec, end: int) -> Array:
        source, xp = framework_of(vector), namespace_of(vector)
        part = xp.reshape(vector[end - spec.size : end], spec.shape)
        if source.spec(vector).is_complex and not has_complex_leaf:
            spec = at_precision(Spec(spec.shape, "complex128"), spec.dtype)
        return source.copy(cast(part if spec.is_complex else xp.real(part), spec.dtype))

    def unravel(vector: Array) -> Any:
        if (leaf := stand_in(vector)) is not None:
            return leaf.__anydiff_call__(unravel, (vector,), {})
        a = as_array(vector)
        if a is None or tuple(a.shape) != (ends[-1],):
            raise TangentMismatchError(
                f"unravel got {describe(vector)}.",
                f"Pass a vector of {ends[-1]} numbers.",
                input_type=str(layout),
                path=(),
            )
        return layout.fill([*(piece(a, spec, end) for spec, end in zip(specs, ends, strict=True)), *others])

    return xp.concat([xp.reshape(part, (-1,)) for part in parts]), unravel
