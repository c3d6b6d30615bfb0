"""The kernels that `Sparse` runs: products of a Jacobian or a Hessian with a batch of flat seeds.

Each gives the value, for a Hessian also the gradient, and last its own result.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from anydiff._composite.sparse.coloring import Coloring
from anydiff._kernels import stencils
from anydiff._kernels.first_order import Evaluate, Function, Results, check_real_input, gradient
from anydiff._kernels.linear import OTHER
from anydiff._kernels.products import linearize
from anydiff._kernels.second_order import FirstDerivative
from anydiff._protocol.arrays import Array, Arrays, Spec
from anydiff._protocol.backend import Backend, Mode
from anydiff._values import tree
from anydiff._values.arrays import cast, eps_of, framework_of, namespace_of, precision, spec_of, zeros
from anydiff._values.describe import locate
from anydiff._values.layout import Layout
from anydiff.errors import DifferentiationError, UnsupportedOutputError


class Form(NamedTuple):
    """What is known of the matrix without any of its entries."""

    shape: tuple[int, int]
    dtype: str
    eps: float
    """The precision of the coarsest input or output."""

    def sizes(self, mode: Mode) -> tuple[int, int]:
        """The length of a seed, and of its product."""
        return self.shape[::-1] if mode == "forward" else self.shape


class _Matrix:
    """The Jacobian of `f`, or of its gradient, at `xs`."""

    def __init__(self, backend: Backend, x: Layout, f: Function, xs: Arrays, order: int) -> None:
        self._like, self._order = xs[0], order
        if order == 1:
            self._backend = backend
            self.primals, self.carried, self._linear = linearize(backend, f, xs)
            self.lower = [self.primals]
            """The results of the lower orders."""
        else:
            slope = FirstDerivative(gradient, backend, x)
            self._backend = slope.outer
            self.primals, both, self._linear = linearize(slope.outer, functools.partial(slope, f), xs)
            self.lower, self.carried = [both[: f.y.active], self.primals], both[f.y.active :]
        self._seeds: dict[Mode, list[Spec]] = {
            "forward": list(map(spec_of, xs)),
            "reverse": list(map(spec_of, self.primals)),
        }
        self.form = form_of(self._seeds["forward"], self._seeds["reverse"], f.y)

    def times(self, mode: Mode, seeds: Array, insist: bool) -> Array | None:
        """A row for each seed. `None` if `mode` would have to be made from the other, unless `insist`."""
        backend, count = self._backend, seeds.shape[0]
        tries = [mode]
        if self._order == 2:  # The matrix is symmetric, so either mode serves.
            tries = [backend.prefers, OTHER[backend.prefers]]
        elif self.form.dtype.startswith("complex"):  # A pullback would lose the imaginary part.
            tries, insist = ([mode], True) if mode == "forward" else ([], False)
        for way in tries:
            if way in backend.modes():
                results = self._linear.apply_directly(way, self._split(seeds, way), count)
                if results is not None:
                    return self._joined(results, OTHER[way], count)
        if not insist:
            return None
        return self._joined(
            self._linear.apply_many(mode, self._split(seeds, mode), count), OTHER[mode], count
        )

    def _constant(self, a: Array) -> Array:
        """`a` in the framework, and on the device, of `x`."""
        framework = framework_of(self._like)
        return framework.namespace(self._like).asarray(a, device=framework.device(self._like))

    def _split(self, seeds: Array, mode: Mode) -> Arrays:
        seeds, parts, start = self._constant(seeds), [], 0
        xp = namespace_of(seeds)
        for spec in self._seeds[mode]:
            part = seeds if spec.size == seeds.shape[1] else seeds[:, start : start + spec.size]
            parts.append(cast(xp.reshape(part, (seeds.shape[0], *spec.shape)), spec.dtype))
            start += spec.size
        return parts

    def _joined(self, results: Arrays, side: Mode, count: int) -> Array:
        dtype, xp = self.form.dtype, namespace_of(self._like, *(a for a in results if a is not None))
        parts = [
            zeros(Spec((count, spec.size), dtype), self._like)
            if a is None
            else xp.reshape(cast(a, dtype), (count, spec.size))
            for a, spec in zip(results, self._seeds[side], strict=True)
        ]
        if not parts:
            return self._constant(np.zeros((count, 0), dtype))
        return parts[0] if len(parts) == 1 else xp.concat(parts, axis=1)


def refuse_half_precision(layout: Layout, name: str, error: type[DifferentiationError]) -> None:
    for slot, spec in zip(layout.slots[: layout.active], layout.specs, strict=False):
        if spec.dtype in ("float16", "bfloat16"):
            path = tree.paths(layout.structure)[slot]
            raise error(
                f"{locate(name, path)} is {spec.dtype}. In half precision, rounding would hide from `Sparse` "
                "an entry that its pattern lacks.",
                "Compute in float32, or use the backend without `Sparse`.",
                path=path,
            )


def form_of(inputs: Sequence[Spec], outputs: Sequence[Spec], y: Layout) -> Form:
    refuse_half_precision(y, "output", UnsupportedOutputError)
    dtype = precision(inputs)
    if any(spec.is_complex for spec in outputs):
        dtype = "complex128" if dtype == "float64" else "complex64"
    shape = sum(spec.size for spec in outputs), sum(spec.size for spec in inputs)
    return Form(shape, dtype, eps_of([*inputs, *outputs]))


@dataclasses.dataclass(frozen=True)
class Products:
    """`(form, products)` for the seeds that it is given; `(form,)` if the mode is not at hand."""

    order: int
    mode: Mode
    insist: bool

    def __call__(self, backend: Backend, x: Layout) -> Evaluate:
        check_real_input(x)
        stencil = stencils.of(backend, x, scalar=True) if self.order == 2 else None

        def evaluate(f: Function, xs: Arrays, seeds: Array) -> Results:
            if stencil and (results := _by_stencil(stencil, f, xs, seeds)):
                return results
            matrix = _Matrix(backend, x, f, xs, self.order)
            fits = matrix.form.sizes(self.mode)[0] == seeds.shape[1]
            products = matrix.times(self.mode, seeds, self.insist) if fits else None
            return (*matrix.lower, (matrix.form, [] if products is None else [products])), matrix.carried

        return evaluate


@dataclasses.dataclass(frozen=True)
class Structure:
    """`(form, rows, columns)` as the backend reads them off the function; `(form,)` if it cannot."""

    order: int
    form: Form

    def __call__(self, backend: Backend, x: Layout) -> Evaluate:
        slope = FirstDerivative(gradient, backend, x) if self.order == 2 else None

        def evaluate(f: Function, xs: Arrays, _: None) -> Results:
            aux: list[Spec] = []

            def flat(xs: Arrays) -> Arrays:
                ys, carried = slope(f, xs) if slope else f(xs)
                aux[:] = map(spec_of, carried[f.y.active :] if slope else carried)
                return ys

            found = (slope.outer if slope else backend).sparsity(flat, xs)
            # The run may have had no values, and nothing reads its aux.
            return [(self.form, found or ())], [zeros(spec, xs[0]) for spec in aux]

        return evaluate


def _by_stencil(stencil: stencils.Stencil, f: Function, xs: Arrays, seeds: Array) -> Results | None:
    """Products with the Hessian, if the backend has formulas of its own for them."""
    products = []
    for seed in seeds:
        if not (found := stencil(f, xs, stencils.pieces(seed, xs))):
            return None
        ys, carried, first, second = found
        products.append(second.sum(0))
    specs = list(map(spec_of, xs))
    form = form_of(specs, specs, f.y)
    return (ys, stencils.pieces(first.sum(0), xs), (form, [np.array(products, form.dtype)])), carried


@dataclasses.dataclass(frozen=True, eq=False)
class Entries:
    """`(form, entries, product with the check's seed)` in one piece of compiled code.

    Only `(form,)` if that is not the form that it was made for.
    """

    order: int
    form: Form
    coloring: Coloring
    constants: Arrays | None
    """The check's seed and each sweep's colours. If `None`, they come with each call, as its seed."""

    def __call__(self, backend: Backend, x: Layout) -> Evaluate:
        def evaluate(f: Function, xs: Arrays, given: Arrays) -> Results:
            matrix = _Matrix(backend, x, f, xs, self.order)
            arrays = self._gather(matrix, *(self.constants or given)) if matrix.form == self.form else []
            return (*matrix.lower, (matrix.form, arrays)), matrix.carried

        return evaluate

    def _gather(self, matrix: _Matrix, check: Array, *colors: Array) -> Arrays:
        slots, start, xp = np.empty(self.coloring.pattern.nnz, np.int32), 0, namespace_of(check)
        batches: list[Array] = []
        for sweep, own in zip(self.coloring.sweeps, colors, strict=True):
            seeds = cast(own == xp.arange(sweep.passes, dtype=own.dtype)[:, None], spec_of(check).dtype)
            batches.append(matrix.times(sweep.mode, seeds, True))
            slots[sweep.entries] = start + sweep.slots
            start += spec_of(batches[-1]).size
        xp = namespace_of(*batches)
        # Joined to the others, the check's seed would make the compiler store them all.
        checked: Array = matrix.times(self.coloring.sweeps[0].mode, check[None], True)
        flat, framework = xp.concat([xp.reshape(batch, (-1,)) for batch in batches]), framework_of(check)
        if framework.jit_takes_numpy:
            return [flat[slots], checked[0]]
        return [xp.take(flat, framework.adopt(slots, framework.device(flat)), axis=0), checked[0]]
