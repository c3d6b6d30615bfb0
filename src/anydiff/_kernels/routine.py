"""The commonest operators, for a prepared call that is not compiled and whose `f` returns one array.

The general kernels spend tens of microseconds on reading and checking. Once they have served a signature,
these do the same work with one check: that the output is still what it was. If not, the kernel takes over.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from anydiff._kernels import basis, first_order, second_order
from anydiff._kernels.linear import batched
from anydiff._kernels.subject import Part, builder
from anydiff._protocol.backend import Backend
from anydiff._protocol.framework import Arrays, Flat, Framework
from anydiff._running.route import Traced
from anydiff._values.arguments import Arguments
from anydiff._values.arrays import dense, owner
from anydiff._values.layout import Layout

Routine: TypeAlias = Callable[[Arguments, Arrays], tuple[Part, ...]]


class ChangedError(Exception):
    """The function did something that it had not done before."""


def _checked(dxs: Arrays, xs: Arrays) -> Arrays:
    for dx, a in zip(dxs, xs, strict=True):
        if dx is None:
            return _checked(dense(dxs, xs), xs)
        if dx.dtype != a.dtype:
            raise ChangedError
    return dxs


def routine_for(
    kernel: first_order.Kernel,
    backend: Backend,
    framework: Framework,
    function: Traced,
    arguments: Arguments,
    y: Layout,
    like: Any,
) -> Routine | None:
    """A quicker way to the parts that `kernel` gives, if this is a case that has one."""
    x, seed = arguments.x, arguments.seed
    count, dtype = x.active, x.specs[0].dtype
    uniform = count == len(x.leaves) and all(spec.dtype == dtype for spec in (*x.specs, *y.specs))
    if not uniform or x.specs[0].is_complex or y.structure is not None or not y.active:
        return None
    if (
        backend.second_order() != (backend, backend)
        or backend.prefers != "reverse"
        or "reverse" not in backend.modes()
    ):
        return None
    shape, start = y.specs[0].shape, count * (2 if seed else 1)
    build_x, build_y = builder(x, x.tangent), builder(y, y.fill)
    run, spec, ones_like, pullback = function.direct, framework.spec, framework.ones_like, backend.pullback
    alone = x.structure is None and not arguments.structures

    def flat(arguments: Arguments, constants: Arrays) -> Flat:
        def invoke(xs: Arrays, constants: Arrays) -> tuple[Arrays, None]:
            if alone:
                result = function.form(xs[0])
            else:
                args, kwargs = arguments.bind([*xs, *constants])
                result = function.form(*args, **kwargs)
            if owner(result) is not framework or spec(result) != (shape, dtype):
                raise ChangedError
            return (result,), None

        return lambda xs: run(invoke, xs, constants)[0]

    def gradient(arguments: Arguments, arrays: Arrays) -> tuple[Part, ...]:
        xs = arrays[:count]
        ys, pull = pullback(flat(arguments, arrays[start:]), xs)
        return (build_y, ys), (build_x, _checked(pull([ones_like(ys[0])]), xs))

    def hvp(arguments: Arguments, arrays: Arrays) -> tuple[Part, ...]:
        f, xs = flat(arguments, arrays[start:]), arrays[:count]

        def slope(xs: Arrays) -> Arrays:
            ys, pull = pullback(f, xs)
            return _checked(pull([ones_like(ys[0])]), xs)

        slopes, pull = pullback(slope, xs)
        return (build_y, ()), (build_x, slopes), (build_x, _checked(pull(arrays[count:start]), xs))

    if kernel is first_order.gradient:
        return gradient
    if kernel is second_order.hvp:
        return hvp if seed and (seed.structure, seed.specs) == (x.structure, x.specs) else None
    rows, columns = y.specs[0].size, x.specs[0].size
    if kernel is not first_order.jacobian or x.structure is not None or not 0 < rows * columns <= basis.CHUNK:
        return None
    forward = columns < rows and "forward" in backend.modes()
    if (columns if forward else rows) ** 2 > basis.CHUNK:
        return None
    ((passes, seeds),) = basis.batches(x.specs if forward else y.specs, like, 1, False)
    xp = framework.namespace(like)

    def jacobian(arguments: Arguments, arrays: Arrays) -> tuple[Part, ...]:
        parts = backend.linearize(flat(arguments, arrays[start:]), arrays[:1])
        apply = parts and (parts[1] if forward else parts[2])
        if not (parts and apply):
            raise ChangedError
        # A result may be its own seed, so each call has a copy of them.
        (block,) = batched(
            backend, apply, [framework.copy(seeds[0])], passes, y.specs if forward else x.specs, like
        )
        if block is None or block.dtype != arrays[0].dtype:
            raise ChangedError
        if forward:
            block = block.T if block.ndim == 2 else xp.moveaxis(block, 0, -1)
        wanted = shape + x.specs[0].shape
        return (build_y, parts[0]), (build_x, [block if block.shape == wanted else xp.reshape(block, wanted)])

    return jacobian
