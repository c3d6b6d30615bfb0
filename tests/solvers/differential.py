"""Making one call of SciPy and of `anydiff.scipy`, and comparing what comes back."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy import integrate, optimize

import anydiff as ad
from support import opaque


class Counted:
    """`f` with a count of its runs."""

    def __init__(self, f):
        self.__wrapped__, self.runs = f, 0

    def __call__(self, *args, **kwargs):
        self.runs += 1
        return self.__wrapped__(*args, **kwargs)


def black_box(f, at=0):
    """`f`, whose argument at this position no exact backend can follow."""

    def boxed(*args, **kwargs):
        return f(*args[:at], opaque(args[at]), *args[at + 1 :], **kwargs)

    return boxed


class Solve(NamedTuple):
    result: object
    runs: int
    warnings: list


def solve(solver, f, arguments):
    counted = Counted(f)
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = solver(counted, **arguments)
    return Solve(result, counted.runs, [str(warning.message) for warning in caught])


def both(name, f, arguments, backend=None):
    """`(ours, SciPy's)`. If `arguments` is a function, each gets its own, so that they may hold iterators."""
    fresh = arguments if callable(arguments) else lambda: arguments
    theirs = solve(getattr(optimize, name, None) or getattr(integrate, name), f, fresh())
    named = {} if backend is None else {"backend": backend}
    return solve(getattr(ad.scipy, name), f, {**fresh(), **named}), theirs


def answer(found):
    result = found.result
    if isinstance(result, tuple):
        return result[0]
    return result.y[:, -1] if "y" in result else result.x


def assert_close(ours, theirs, tolerance):
    """The answers agree, and we warn of nothing that SciPy does not."""
    assert type(ours.result) is type(theirs.result)
    assert type(answer(ours)) is type(answer(theirs))
    assert answer(ours).shape == answer(theirs).shape
    np.testing.assert_allclose(answer(ours), answer(theirs), atol=tolerance, rtol=tolerance)
    assert set(ours.warnings) <= set(theirs.warnings)


def assert_identical(ours, theirs):
    """SciPy has done just what it does on its own."""
    np.testing.assert_array_equal(answer(ours), answer(theirs), strict=True)
    assert (ours.runs, ours.warnings) == (theirs.runs, theirs.warnings)
