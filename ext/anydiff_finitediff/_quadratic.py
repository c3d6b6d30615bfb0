"""Hessians and their products, from second differences along lines.

With `Q(d)` the second derivative along `d`, a mixed one is `(Q(a + b) - Q(a) - Q(b)) / 2`. That is accurate
if `a` and `b` are each as long as `f` allows, so each is first measured alone.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from anydiff.extend import Array, Arrays
from anydiff_finitediff._couplings import Couplings
from anydiff_finitediff._differences import Differences
from anydiff_finitediff._estimates import Estimates
from anydiff_finitediff._lines import Lines, split, starts_of
from anydiff_finitediff._packing import Packing
from anydiff_finitediff._site import BasePoint

_BLOCK = 2**20


class _Legs(NamedTuple):
    """Lines measured alone. `length` is a good step on each, signed towards the side with more room."""

    value: Array
    error: Array
    length: Array


def quadratic(differences: Differences, dxs: Arrays | None) -> tuple[Array, Array]:
    """The Jacobian, of shape (m, n), and the Hessians, (m, n, n), or their product with `dxs`, (m, n)."""
    site = differences.site
    places = np.arange(site.x.size)
    with differences.evaluate.session():
        axes = Lines(site, places, places, np.ones(len(places)))
        first = differences.along(axes, 1)
        legs = _measure(differences, axes, first)
        if dxs is None:
            second, error = _hessian(differences, legs)
        else:
            second, error = _product(differences, legs, site.inputs.pack(dxs, 1))
        estimates = [_outputs_first(site.outputs, e, errors=True) for e in (first.error, error)]
        differences.report(2, estimates if differences.adaptive else None)
        return _outputs_first(site.outputs, first.value), _outputs_first(site.outputs, second)


def entries(differences: Differences, rows: Array, columns: Array) -> tuple[Array, Arrays]:
    """A scalar function's gradient, and its Hessian's `(rows, columns, values, errors)`: here, and where not zero."""
    site, n = differences.site, differences.site.x.size
    places = np.arange(n)
    with differences.evaluate.session():
        axes = Lines(site, places, places, np.ones(n))
        first = differences.along(axes, 1)
        legs = _representable(site, _measure(differences, axes, first))
        noise = 0.0
        if n and np.isfinite(site.y).all():
            couplings = Couplings(site, differences.evaluate, _search_steps(differences, axes, legs))
            found = np.ravel_multi_index(couplings.search(), (n, n))
            others = np.divmod(np.setdiff1d(found, rows * n + columns), n)
            rows, columns, noise = np.r_[rows, others[0]], np.r_[columns, others[1]], couplings.noise
        values, errors, mixed = legs.value[rows], legs.error[rows], rows != columns
        if mixed.any():
            values[mixed], errors[mixed] = _pairs(differences, legs, rows[mixed], columns[mixed])
        differences.report(2, None)
        rounding = 0 if differences.adaptive else 4 * noise / abs(legs.length[rows] * legs.length[columns])
    return first.value[:, 0], (rows, columns, values[:, 0], errors[:, 0] + rounding)


def _search_steps(differences: Differences, axes: Lines, legs: _Legs) -> Array:
    """Long, so that a weak coupling stands out from rounding; but near `x`, and within the bounds."""
    limit = abs(legs.length) if differences.adaptive else differences.step or np.inf
    return np.copysign(np.minimum(np.minimum(axes.extent / 128, axes.room), limit), legs.length)


def _outputs_first(outputs: Packing, values: Array, *, errors: bool = False) -> Array:
    """From a last axis of packed outputs to a first axis of their entries."""
    shape = values.shape[:-1]
    rows = values.reshape(int(np.prod(shape)), outputs.size)
    leaves = outputs.magnitudes(rows) if errors else outputs.unpack(rows)
    parts = [np.moveaxis(a.reshape(*shape, int(np.prod(a.shape[1:]))), -1, 0) for a in leaves]
    return np.concatenate(parts) if parts else np.zeros((0, *shape))


def _measure(differences: Differences, lines: Lines, first: Estimates) -> _Legs:
    found = differences.along(lines, 2, _reach(differences, lines, first) if differences.adaptive else None)
    reach = _reach(differences, lines, found)
    return _Legs(found.value, found.error, np.where(lines.ahead >= lines.behind, reach, -reach))


def _reach(differences: Differences, lines: Lines, found: Estimates) -> Array:
    """A step for each line that suits all outputs."""
    reach = np.fmin.reduce(found.reach, axis=1, initial=np.inf)
    reach = np.where(np.isfinite(reach), reach, np.minimum(lines.extent / 16, differences.step or np.inf))
    return np.minimum(reach, lines.room)


def _mixed(differences: Differences, sums: Lines, a: _Legs, b: _Legs, unit: Array) -> tuple[Array, Array]:
    """The mixed derivatives and their errors. Line `i` of `sums` reaches `a[i] + b[i]` at `t = unit[i]`."""
    both = differences.along(sums, 2, unit)
    ra, rb = (a.length / unit)[:, None], (b.length / unit)[:, None]
    value = (both.value - ra**2 * a.value - rb**2 * b.value) / (2 * ra * rb)
    return value, (both.error + ra**2 * a.error + rb**2 * b.error) / abs(2 * ra * rb)


def _representable(site: BasePoint, legs: _Legs) -> _Legs:
    return legs._replace(length=site.rounded(site.x + legs.length) - site.x)


def _pairs(differences: Differences, legs: _Legs, i: Array, j: Array) -> tuple[Array, Array]:
    """The mixed derivatives in the entries `i` and `j`, and their errors."""
    a, b = (_Legs(*(field[index] for field in legs)) for index in (i, j))
    unit = np.maximum(abs(a.length), abs(b.length))
    weights = np.stack([a.length / unit, b.length / unit], axis=1).ravel()
    sums = Lines(differences.site, 2 * np.arange(len(i)), np.stack([i, j], axis=1).ravel(), weights)
    return _mixed(differences, sums, a, b, unit)


def _hessian(differences: Differences, legs: _Legs) -> tuple[Array, Array]:
    n, m = legs.value.shape
    i, j = np.triu_indices(n, 1)
    result = np.empty((2, n, n, m))
    result[:, i, j] = result[:, j, i] = _pairs(differences, _representable(differences.site, legs), i, j)
    result[:, np.arange(n), np.arange(n)] = legs.value, legs.error
    return result[0], result[1]


def _product(differences: Differences, legs: _Legs, direction: Array) -> tuple[Array, Array]:
    site, (n, m) = differences.site, legs.value.shape
    lines, _, gains = split(site, direction, by_size=differences.adaptive)
    measured, result = _measure(differences, lines, differences.along(lines, 1)), np.zeros((2, n, m))
    for part, gain in enumerate(gains):
        members = lines.members(np.array([part]))[1]
        move = np.zeros(n)
        move[lines.places[members]] = lines.weights[members] * measured.length[part]
        for block in np.array_split(np.arange(n), -(-n * n // _BLOCK)):
            a = _Legs(*(field[block] for field in legs))
            a = a._replace(length=np.where(move[block] == 0, a.length, np.copysign(a.length, move[block])))
            b = _Legs(*(field[[part]] for field in measured))
            moves = np.tile(move, (len(block), 1))
            moves[np.arange(len(block)), block] += a.length
            unit = abs(moves).max(axis=1, initial=0)
            rows, places = np.nonzero(moves)
            sums = Lines(site, starts_of(rows), places, moves[rows, places] / unit[rows])
            value, error = _mixed(differences, sums, a, b, unit)
            result[:, block] += np.stack([gain * value, abs(gain) * error])
    return result[0], result[1]
