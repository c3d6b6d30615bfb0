"""`einsum`, as a chain of matrix products."""

from __future__ import annotations

import itertools
import math
import string
from typing import Any, NamedTuple

from anydiff._namespace.arguments import XP, promoted
from anydiff._protocol.arrays import Array

Label = str | int
"""A letter, or a negative number for an axis of an ellipsis."""
Sizes = dict[Label, int]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class _Term(NamedTuple):
    labels: list[Label]
    array: Array


def einsum(xp: XP, *operands: Any, optimize: Any = False) -> Array:
    """It always takes the pair with the smallest product first, whatever `optimize` says."""
    terms, output = _parse(xp, operands)
    terms = [_squeezed(xp, _diagonals(xp, term)) for term in terms]
    lengths = {pair for labels, a in terms for pair in zip(labels, a.shape, strict=True)}
    sizes = dict(lengths)
    if len(sizes) < len(lengths):
        raise ValueError("operands could not be broadcast together")
    while len(terms) > 1:
        i, j, needed = _cheapest_pair(terms, output, sizes)
        terms.append(_contract(xp, terms.pop(j), terms.pop(i), needed, sizes))
    labels, a = _sum_others(xp, terms[0], set(output))
    ordered = xp.permute_dims(a, tuple(labels.index(label) for label in output if label in labels))
    return xp.reshape(ordered, tuple(sizes.get(label, 1) for label in output))


def _as_text(operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """The subscripts and the arrays, for the form in which a list of numbers follows each array."""

    def text(numbers: Any) -> str:
        return "".join("..." if i is ... else _LETTERS[i] for i in numbers)

    inputs = ",".join(map(text, operands[1::2]))
    if len(operands) % 2:
        return f"{inputs}->{text(operands[-1])}", *operands[:-1:2]
    return inputs, *operands[::2]


def _parse(xp: XP, operands: tuple[Any, ...]) -> tuple[list[_Term], list[Label]]:
    subscripts, *given = operands if isinstance(operands[0], str) else _as_text(operands)
    inputs, arrow, output = subscripts.replace(" ", "").replace("...", ".").partition("->")
    letters = inputs.replace(",", "").replace(".", "")
    if not arrow:
        output = "." + "".join(sorted(letter for letter in letters if letters.count(letter) == 1))
    if not set(output) <= {".", *letters}:
        raise ValueError("an output label is in no operand")
    terms, widest = [], 0
    for text, a in zip(inputs.split(","), promoted(xp, *given), strict=True):
        width = a.ndim - len(text) + 1 if "." in text else 0
        terms.append(_Term(_labels(text, width), a))
        widest = max(widest, width)
    if widest and "." not in output:
        raise ValueError("the output has no ellipsis for the axes that the operands have in theirs")
    return terms, _labels(output, widest)


def _labels(text: str, width: int) -> list[Label]:
    before, dot, after = text.partition(".")
    return [*before, *(range(-width, 0) if dot else ()), *after]


def _diagonals(xp: XP, term: _Term) -> _Term:
    labels, a = term
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            i, j = [k for k, other in enumerate(labels) if other == label][:2]
            if a.shape[i] != a.shape[j]:
                raise ValueError("the axes of a repeated label differ in length")
            labels, a = [*labels[:i], *labels[i + 1 : j], *labels[j + 1 :], label], xp.diagonal(a, 0, i, j)
    return _Term(labels, a)


def _squeezed(xp: XP, term: _Term) -> _Term:
    """An axis of length 1 broadcasts, which is the same as not having the label."""
    kept = {label: n for label, n in zip(term.labels, term.array.shape, strict=True) if n != 1}
    if len(kept) == len(term.labels):
        return term
    return _Term(list(kept), xp.reshape(term.array, tuple(kept.values())))


def _cheapest_pair(terms: list[_Term], output: list[Label], sizes: Sizes) -> tuple[int, int, set[Label]]:
    """Two positions, and the labels that their product must keep."""
    choices = []
    for i, j in itertools.combinations(range(len(terms)), 2):
        others = [term.labels for k, term in enumerate(terms) if k not in (i, j)]
        choices.append((i, j, {*terms[i].labels, *terms[j].labels} & set(output).union(*others)))
    return min(choices, key=lambda choice: math.prod(sizes[label] for label in choice[2]))


def _sum_others(xp: XP, term: _Term, needed: set[Label]) -> _Term:
    labels, a = term
    axes = tuple(i for i, label in enumerate(labels) if label not in needed)
    if not axes:
        return term
    return _Term([label for label in labels if label in needed], xp.sum(a, axis=axes, dtype=a.dtype))


def _contract(xp: XP, first: _Term, second: _Term, needed: set[Label], sizes: Sizes) -> _Term:
    first = _sum_others(xp, first, {*needed, *second.labels})
    second = _sum_others(xp, second, {*needed, *first.labels})
    shared = [label for label in first.labels if label in second.labels]
    batch = [label for label in shared if label in needed]
    summed = [label for label in shared if label not in needed]
    rows = [label for label in first.labels if label not in shared]
    columns = [label for label in second.labels if label not in shared]

    def stacked(term: _Term, *groups: list[Label]) -> Array:
        order = tuple(term.labels.index(label) for group in groups for label in group)
        shape = tuple(math.prod(sizes[label] for label in group) for group in groups)
        return xp.reshape(xp.permute_dims(term.array, order), shape)

    product = xp.matmul(stacked(first, batch, rows, summed), stacked(second, batch, summed, columns))
    labels = [*batch, *rows, *columns]
    return _Term(labels, xp.reshape(product, tuple(sizes[label] for label in labels)))
