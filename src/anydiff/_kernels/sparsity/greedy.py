"""Greedy colourings of a pattern's columns. An empty column gets the colour -1."""

from __future__ import annotations

import itertools

import numpy as np

from anydiff._kernels.sparsity.patterns import Pattern
from anydiff._protocol.arrays import Array

_ROUNDS = 4


def count(colors: Array) -> int:
    return int(colors.max(initial=-1)) + 1


def color_columns(pattern: Pattern) -> Array:
    """Colours such that no row has two entries of one colour. A row keeps its colours as an int's bits."""
    columns = pattern.tocsc()
    indices, used, colors = columns.indices.tolist(), [0] * pattern.shape[0], []
    for start, end in itertools.pairwise(columns.indptr.tolist()):
        rows, taken = indices[start:end], 0
        for row in rows:
            taken |= used[row]
        bit = ~taken & (taken + 1)
        for row in rows:
            used[row] |= bit
        colors.append(bit.bit_length() - 1 if rows else -1)
    return np.array(colors, int)


def improve(pattern: Pattern, colors: Array) -> Array:
    """Colour again, one whole colour after another in a new order. That never takes more, and often fewer."""
    least = np.diff(pattern.indptr).max(initial=0)
    if not least < count(colors) < 64:
        return colors
    columns = pattern.tocsc()
    for _ in range(_ROUNDS):
        used, better = np.zeros(pattern.shape[0], np.int64), np.full(len(colors), -1)
        for color in reversed(range(count(colors))):
            members = np.flatnonzero(colors == color)
            part = columns[:, members]
            taken = np.bitwise_or.reduceat(used[part.indices], part.indptr[:-1])
            bits = ~taken & (taken + 1)
            used[part.indices] |= np.repeat(bits, np.diff(part.indptr))
            better[members] = np.bitwise_count(bits - 1)
        colors = better
        if count(colors) == least:
            break
    return colors


def color_symmetric(pattern: Pattern) -> Array:
    """Colours such that, in any row, an entry whose colour is at most the row's own is alone in that colour.

    So one of each two mirrored entries can be read directly. Fuller rows come first and get lower colours.
    """
    size = pattern.shape[0]
    indices, indptr = pattern.indices.tolist(), pattern.indptr.tolist()
    own, near = [0] * size, [0] * size
    for vertex in np.argsort(-np.diff(pattern.indptr), kind="stable").tolist():
        neighbours, taken = indices[indptr[vertex] : indptr[vertex + 1]], 0
        for other in neighbours:
            # While `other` has no colour, its bit is 0 and the mask lets all its neighbours through.
            taken |= own[other] | (near[other] & (own[other] - 1))
        own[vertex] = bit = ~taken & (taken + 1) if neighbours else 0
        for other in neighbours:
            near[other] |= bit
    return np.array([bit.bit_length() - 1 for bit in own], int)
