"""Holding an operator's result against what its watched run showed, and saying what is wrong with it."""

from __future__ import annotations

import math
import typing
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from anydiff._calls.operator import OPERATORS, Operator
from anydiff._kernels.basis import dimension
from anydiff._kernels.usage import reporting_to
from anydiff._protocol.arrays import Array, Arrays
from anydiff._protocol.retries import outcome
from anydiff._running import generators, plain_check
from anydiff._running.plain_check import Claim, Disagreement, PlainRuns
from anydiff._values import tree
from anydiff._values.arrays import dense, is_abstract, owner, real_vector, spec_of
from anydiff._values.describe import name_of
from anydiff._values.frames import Line
from anydiff._values.layout import Layout
from anydiff._values.leaves import as_array, is_scalar_list, is_series
from anydiff._values.observations import Doubt, Observations, observing
from anydiff._values.tangents import match
from anydiff.errors import AccuracyWarning, UntraceableError

_MOST_LINES = 3
_REMEDIES: dict[Doubt, str] = {
    "labels": "Turn labelled data into arrays, in one order, before calling `<f>`, as with `.to_numpy()`.",
    "layout": "A reshape of a result that is not in C order is a copy in NumPy: call `.copy()` before or after it.",
    "repeated eigenvalue": "Write it without an eigendecomposition, move x off the repeat, or use FiniteDiff().",
    "tie": "Write that step smoothly, as with `np.logaddexp`, move x off the tie, or use FiniteDiff().",
    "branch": "Give a solver's loop to `implicit`, turn off any cache, or use FiniteDiff().",
}


class Call:
    """One call of an operator on NumPy values, with its result."""

    def __init__(
        self,
        operator: Operator,
        f: Callable[..., Any],
        has_aux: bool,
        x: Any,
        args: Sequence[Any],
        kwargs: Any,
    ) -> None:
        self._operator, self._f, self._has_aux, self._x, self._kwargs = operator, f, has_aux, x, kwargs
        self._seed: Any = args[0] if operator.seeded else None
        self._args = args[1:] if operator.seeded else args

    def _runs(self) -> PlainRuns:
        return PlainRuns(self._f, self._x, self._args, self._kwargs, self._has_aux)

    def _derivative(self, result: Any) -> Any:
        result = result[0] if self._has_aux else result
        return result[-1] if len(self._operator.keep) > 1 else result

    def doubt(
        self, result: Any, seen: Observations, again: Callable[[], Any] | None = None
    ) -> AccuracyWarning | None:
        """The warning that `result` deserves. If even the value is not that of the plain call, it raises.

        `again` makes the call once more.
        """
        if any(map(is_series, tree.flatten(self._x, is_scalar_list)[0])) and plain_check.labels_matter(
            self._runs()
        ):
            raise UntraceableError(
                "`<f>` uses the labels of the Series in x, or its own methods, but is given only its values.",
                _REMEDIES["labels"],
            )
        if seen.route != "numpy":
            return None
        known = seen.value is not None and not any(map(is_abstract, seen.value))
        value = real_vector(seen.value or ()) if known else None
        if self._operator.stores:
            return self._doubt_of_sample(self._derivative(result), seen)
        if not seen.expects_nan and (warning := self.not_finite(result, seen.suspects(), value)):
            return warning
        if not seen.doubts or seen.on_purpose:
            return None
        # Plain runs are in double precision, and cancellation can take a narrower value anywhere.
        is_comparable = self._runs().eps <= np.finfo(float).eps or any(
            kind == "labels" for kind, _ in seen.doubts
        )
        found = self.disagreement(result, value if is_comparable else None)
        if found and found.order == 0 and again and value is not None and _has_moved_on(again, value):
            return None
        return self._report(found, seen) if found else None

    def _doubt_of_sample(self, stored: Any, seen: Observations) -> AccuracyWarning | None:
        """A stored derivative is judged once, by its product with a random seed."""
        if seen.on_purpose and not any(seen.singular.values()):
            return None  # A rule is not held to plain runs, and its product may cost a whole Jacobian.
        kind = (
            "hvp"
            if self._operator.order == 2
            else "pushforward"
            if stored.linear.direct("forward")
            else "pullback"
        )
        if kind == "pullback":
            layout = stored.f.y
            vector = np.random.default_rng(0).uniform(0.5, 1, dimension(layout.specs[: layout.active]))
        else:
            layout, vector = (runs := self._runs()).x, runs.random_direction()
        seed = layout.tangent(plain_check.arrays_from(vector, layout))
        with reporting_to(None), observing(None), np.errstate(all="ignore"):
            product = stored.product(kind, seed)
        call = Call(OPERATORS[kind], self._f, self._has_aux, self._x, (seed, *self._args), self._kwargs)
        return call.doubt((product, None) if self._has_aux else product, seen)

    def not_finite(
        self, result: Any, lines: Collection[Line], value: Array | None = None
    ) -> AccuracyWarning | None:
        """The warning for a derivative that is not finite where the value is. One of the `lines` made it."""
        if is_finite(self._derivative(result)) or not is_finite(self._seed):
            return None
        if value is None:
            with generators.undisturbed():
                value = self._runs().at(0.0)
        if value is None or not is_finite(value):
            return None
        where = " or at ".join(map(str, list(lines)[:_MOST_LINES]))
        return AccuracyWarning(
            f"The derivative of `{name_of(self._f)}` is not finite, although its value is."
            + (f" The slope is infinite or undefined at {where}" if where else "")
            + "\nKeep such entries out of that step with `np.where` before it, or move x off the singular point."
        )

    def disagreement(self, result: Any, value: Array | None = None) -> Disagreement | None:
        runs = self._runs()
        with generators.undisturbed(), np.errstate(all="ignore"):
            claim = self._claim(self._derivative(result), runs)
            return claim and plain_check.compare(runs, claim, value)

    def _claim(self, derivative: Any, runs: PlainRuns) -> Claim | None:
        """One directional derivative that follows from the operator's result."""
        kind, direction, given = self._operator.kind, runs.random_direction(), self._seed
        if self._operator.batched:
            given, derivative = _mixed(given), _mixed(derivative)
        if kind in ("pushforward", "hvp"):
            seed = _seed_vector(given, runs.x)
            reach = np.max(abs(seed / direction), initial=0)  # Makes the steps as short as the random ones.
            if not reach:
                return None
            direction, product = seed / reach, real_vector(_floats(derivative)) / reach
            if kind == "pushforward":
                return Claim(1, direction, product, abs(product) + 1e-3 * abs(product).max(initial=0))
            return Claim(2, direction, product[None] @ direction, abs(product[None]) @ abs(direction))
        matrix = _matrix(derivative, kind, runs.x)
        product, scale = matrix @ direction, abs(matrix) @ abs(direction)
        if kind == "hessian":
            return Claim(2, direction, product[None] @ direction, scale[None] @ abs(direction))
        if kind == "second_derivative":
            return Claim(2, direction, product * direction, scale * abs(direction))
        if kind != "pullback":
            return Claim(1, direction, product, scale)
        weights = _seed_vector(given, runs.output) if runs.output else None
        return None if weights is None else Claim(1, direction, product, scale, weights)

    def _report(self, found: Disagreement, seen: Observations) -> AccuracyWarning:
        ranks = typing.get_args(Doubt)
        # A line in a loop is a likelier culprit than a check that runs once.
        doubts = sorted(seen.doubts, key=lambda doubt: (ranks.index(doubt[0]), -seen.doubts[doubt]))[
            :_MOST_LINES
        ]
        causes = "\n".join(f"  {kind} at {line}" for kind, line in doubts)
        what = ("value", "derivative", "second derivative")[found.order]
        along = " along one direction" if found.order else ""
        message = (
            f"The {what} of `<f>`{along} comes out as {found.ours:.6g}, but plain runs give {found.plain:.6g}. "
            f"Its arithmetic does not show all that it depends on, because of the\n{causes}"
        )
        remedy = " ".join(dict.fromkeys(_REMEDIES[kind] for kind, _ in doubts))
        if found.order == 0 or doubts[0][0] == "labels":
            raise UntraceableError(message, remedy)
        return AccuracyWarning(f"{message}\n{remedy}".replace("<f>", name_of(self._f)))


def _has_moved_on(again: Callable[[], Any], value: Array) -> bool:
    """Whether the first run has left the function another, as by using up an iterator."""
    with observing(seen := Observations()), reporting_to(None), generators.undisturbed():
        outcome(again)
    return seen.value is None or not np.array_equal(real_vector(seen.value), value, equal_nan=True)


def _floats(value: Any) -> Arrays:
    return [a for a in tree.flatten(value)[0] if owner(a) and spec_of(a).is_inexact]


def is_finite(value: Any) -> bool:
    """Whether the NumPy arrays of a tree, or the entries of a sparse matrix, are all finite."""
    if type(value) is np.ndarray and value.size < 4096 and math.isfinite(abs(np.vdot(value, value))):
        return True  # Three times as fast as the general test.
    leaves = [value.data] if hasattr(value, "nnz") else _floats(value)
    return all(np.isfinite(a).all() for a in leaves if isinstance(a, (np.ndarray, np.generic)))


def _mixed(batch: Any) -> Any:
    """A fixed random mix of a batch. Products are linear, so the mix of them is the product of the mix of seeds."""

    def mix(a: Array) -> Array:
        return np.tensordot(np.random.default_rng(0).uniform(0.5, 1, len(a)), a, 1)

    leaves, structure = tree.flatten(batch, is_scalar_list)
    return tree.unflatten(structure, [None if (a := as_array(leaf)) is None else mix(a) for leaf in leaves])


def _seed_vector(seed: Any, primal: Layout) -> Array:
    zeros = [np.zeros(spec.shape, spec.dtype) for spec in primal.specs[: primal.active]]
    return real_vector(dense(match(seed, primal, "The seed", "its primal"), zeros))


def _matrix(derivative: Any, kind: str, x: Layout) -> Any:
    """A result as a matrix with a column for each real number in `x`."""
    if hasattr(derivative, "nnz"):
        return derivative.real
    blocks = _floats(derivative)
    if kind in ("gradient", "pullback"):
        return real_vector(blocks)[None]
    if kind in ("derivative", "second_derivative"):
        return real_vector(blocks)[:, None]
    sizes, rows = [spec.size for spec in x.specs[: x.active]], []
    for start in range(0, len(blocks), x.active):
        pairs = zip(blocks[start : start + x.active], sizes, strict=True)
        row = np.hstack([np.reshape(block, (-1, size)) for block, size in pairs if size])
        rows += [row.real, row.imag] if np.iscomplexobj(row) else [row]
    return np.vstack([np.zeros((0, sum(sizes))), *rows])
