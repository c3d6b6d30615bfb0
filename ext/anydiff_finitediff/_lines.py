"""Lines through `x`, along which `f` is a function of one variable."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from anydiff.extend import Array, errors
from anydiff_finitediff._site import BasePoint


class Lines:
    """Sparse directions. Line `i` moves `x[places[j]]` by `t * weights[j]`, for `j` from `starts[i]` on."""

    def __init__(self, site: BasePoint, starts: Array, places: Array, weights: Array) -> None:
        self.site, self.starts, self.places, self.weights = site, starts, places, weights
        self.counts = np.diff(starts, append=len(places))
        self.eps = np.maximum(np.maximum.reduceat(site.x_eps[places], starts), site.eps)
        self.extent = self.least(site.extents(places))
        """The `t` at which some entry has moved by its own size, or by 1 if that is more."""
        self.ahead = self.behind = np.full(len(starts), np.inf)
        """How far `t` may go each way within the bounds."""
        if site.bounded:
            for place in places[site.lower[places] == site.upper[places]][:1]:
                raise errors.BackendConfigError(
                    f"The bounds of {site.name(place)} are equal, so they leave no room for a difference.",
                    "Widen them, or take that entry out of x and pass it as a further argument.",
                )
            self.ahead, self.behind = map(self.least, _rooms(site, places, weights))

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def size(self) -> Array:
        """The `t` at which some entry has moved by its own size."""
        return self.least(self.site.sizes(self.places))

    @property
    def room(self) -> Array:
        """How far `t` may go on the side where it may go further."""
        return np.maximum(self.ahead, self.behind)

    def least(self, distances: Array) -> Array:
        """For each line, the `t` at which the first of its entries has moved by its distance."""
        return np.minimum.reduceat(distances / abs(self.weights), self.starts)

    def members(self, which: Array) -> tuple[Array, Array]:
        """For every entry of the lines `which`: the index into `which`, and the index into `places`."""
        if len(self.places) == len(self):
            return np.arange(len(which)), which
        counts = self.counts[which]
        rows = np.repeat(np.arange(len(which)), counts)
        return rows, np.arange(len(rows)) + (self.starts[which] - np.cumsum(counts) + counts)[rows]

    def take(self, which: Array) -> Lines:
        members, counts = self.members(which)[1], self.counts[which]
        return Lines(self.site, np.cumsum(counts) - counts, self.places[members], self.weights[members])

    def points(self, which: Array, t: Array) -> tuple[list[Array], Array]:
        """A batch of inputs, and `t` as it is after rounding wherever only one entry moves."""
        site = self.site
        rows, members = self.members(which)
        places = self.places[members]
        moved = site.x[places] + t[rows] * self.weights[members]
        matrix = np.empty((len(which), site.x.size))
        matrix[:] = site.x
        matrix[rows, places] = moved.clip(site.lower[places], site.upper[places]) if site.bounded else moved
        batch = site.inputs.unpack(matrix)
        first = self.starts[which]
        reached = site.inputs.pack(batch, len(which))[np.arange(len(which)), self.places[first]]
        exact = (reached - site.x[self.places[first]]) / self.weights[first]
        return batch, np.where(self.counts[which] == 1, exact, t)

    def name(self, line: int) -> str:
        start, count = self.starts[line], self.counts[line]
        names = [self.site.name(place) for place in self.places[start : start + min(count, 3)]]
        if count <= 3:
            return " and ".join(names)
        return f"a direction that moves {', '.join(names)} and {count - 3} more"


def _rooms(site: BasePoint, places: Array, weights: Array) -> tuple[Array, Array]:
    above, below = site.upper[places] - site.x[places], site.x[places] - site.lower[places]
    return np.where(weights > 0, above, below), np.where(weights > 0, below, above)


def starts_of(keys: Array) -> Array:
    """Where each run of equal `keys` begins. They are sorted, and not negative."""
    return np.flatnonzero(np.diff(keys, prepend=-1))


class Split(NamedTuple):
    """Directions as sums of lines: line `i` times `gains[i]` is a term of direction `rows[i]`."""

    lines: Lines
    rows: Array
    gains: Array

    def combine(self, values: Array, count: int, *, signed: bool = True) -> Array:
        """A row for each of `count` directions, from a row for each line."""
        gains = self.gains if signed else abs(self.gains)
        terms = values if (gains == 1).all() else values * gains[:, None]
        if np.array_equal(self.rows, np.arange(count)):
            return terms
        total = np.zeros((count, values.shape[1]))
        np.add.at(total, self.rows, terms)
        return total


def split(site: BasePoint, directions: Array, *, by_size: bool) -> Split:
    """Cut each row of `directions` into lines that one step suits. Mostly a row is one line.

    Entries part company if bounds push them opposite ways, or if a step that suits one would be lost in
    the rounding of the other. `by_size` says that steps follow the size of entries below 1 too.
    """
    rows, places = np.divmod(np.flatnonzero(directions != 0), max(site.x.size, 1))
    weights = directions[rows, places]
    starts = starts_of(rows)
    scale = site.sizes(places) if by_size else site.extents(places)
    backward = np.zeros(len(rows), bool)
    if site.bounded:
        ahead, behind = _rooms(site, places, weights)
        backward = (ahead < behind) & (ahead < scale / 8)
        scale = np.minimum(scale, 8 * np.maximum(ahead, behind))
    if len(starts) < len(rows):
        reach = np.nan_to_num(np.log(scale) - np.log(abs(weights)), posinf=0, neginf=0)
        reach -= np.repeat(np.minimum.reduceat(reach, starts), np.diff(starts, append=len(rows)))
        band = (reach / (-0.35 * np.log(site.x_eps.max()))).astype(int)
        key = (rows * (band.max() + 1) + band) * 2 + backward
        order = np.argsort(key, kind="stable")
        rows, places, weights = rows[order], places[order], weights[order]
        starts = starts_of(key[order])
    gains = np.maximum.reduceat(abs(weights), starts) * np.sign(weights[starts])
    weights = weights / np.repeat(gains, np.diff(starts, append=len(rows)))
    # A seed that is not finite gives a result that is not, without sending such a point to `f`.
    weights = np.where(np.isfinite(weights) & (weights != 0), weights, 1.0)
    return Split(Lines(site, starts, places, weights), rows[starts], gains)
