"""A branch that only computes, assigns or returns is recorded once, and any other is guarded."""

import dataclasses
import math
import warnings

import numpy as np
import pytest
from counting import QUICK, Counted
from scipy import special

import anydiff as ad
from support import over

POINTS = [[0.7, 1.3], [-0.6, 0.4], [1.9, -1.2], [-1.4, -0.3], [0.2, 2.5]]


def assigns(x):
    if x[0] > 1:
        y, k = x[1] ** 2, 2
    elif x[0] > 0:
        y, k = np.sqrt(x[0]), 3
    else:
        y, k = 0, -1
    return k * y * x[1]


def returns_early(x):
    if x[0] < 0:
        return math.log(-x[0]) * x[1]
    if not x[1] > 0:
        return math.sqrt(-x[1])
    return math.log(x[0] * x[1])


def expressions(x):
    a = x[0] if x[0] > 0 and x[1] > 0 else -2 * x[1]
    b = 1.0 if -1 < x[0] < 1 or not x[1] > -1 else x[0] ** 3
    is_both = x[0] > 0 and x[1] < 2
    return np.sin(a * b if is_both else a - b) + min(x[0], x[1], 0.5) * max(x[0], 0.1)


def in_a_call(x):
    return np.sum(x**2 if x[0] > 0 else x**3)


def writes_entries(x):
    out, work = np.zeros(3), 2 * x
    if x[0] > 0:
        out[1] = np.log(x[0])
        work[1] += out[1]
    else:
        out += 1.5
        out[2] = x[1]
    return np.sum(out**2) * np.prod(work)


@dataclasses.dataclass
class Pair:
    first: float
    second: float


def stores_in_objects(x):
    pair, seen, table, total = Pair(1.0, x[0]), [], {"k": 1.0}, 0.0

    def add(value):
        nonlocal total
        total += value

    if x[1] > 0:
        pair.first, table["k"] = x[1] ** 2, x[0]
        seen.append(x[0] * x[1])
        add(x[0])
    else:
        seen.append(2.0)
    other = Pair(x[0], 2.0) if x[0] > 1 else pair
    return other.first * other.second + seen[0] * table["k"] + total**2


def masks_in_an_arm(x):
    y = x.copy()
    if x[0] > 0:
        y[y < 1] = 0.0
    return y @ x


def comprehends(x):
    scale = x[1]
    if x[0] > 0:
        parts = [v * scale if v > 0.5 else -v for v in x]
    else:
        parts = [x[0] ** 2, sum(v * scale for v in x)]
    return parts[0] * parts[1]


def closes_over_its_argument(x):
    if x[0] > 0:
        if x[1] > 0:
            return sum(k * x[0] for k in range(3))
        return x[1]
    return x[0] ** 2


def skips_turns(x):
    total, count = 0.0, 0
    for t in range(12):
        if np.sin(t * x[0]) < 0.1:
            continue
        count += 1
        total += t * x[1] * x[0]
    return total / (count + 1)


def assigns_in_one_arm(x):
    if x[0] > 0:
        root = np.sqrt(x[0])
    return root * x[1] if x[0] > 0 else x[1]


def counts_truths(x):
    return ((not x[0] > 0) + (not x[1] > 0)) * x[0]


def has_special_functions(x):
    return special.gammaln(x[0]) * x[1] if x[0] > 0 else special.erf(x[1])


def is_singular_where_discarded(x):
    total = 0.0
    for t in range(40):
        total += max(math.sqrt(max(x[0] - 0.01 * t, 0.0)), 0.001) * x[1]
    return total


BOTH = [
    *(assigns, returns_early, expressions, in_a_call, writes_entries, stores_in_objects, comprehends),
    *(
        closes_over_its_argument,
        masks_in_an_arm,
        skips_turns,
        assigns_in_one_arm,
        counts_truths,
        has_special_functions,
    ),
]


@pytest.mark.parametrize("f", BOTH)
def test_one_recording_serves_every_arm(f):
    counted = Counted(f, POINTS[1])
    for point in POINTS:
        counted.check(point)
    assert counted.is_compiled and not counted.runs


def test_a_loop_that_discards_an_infinite_slope_is_recorded_again_with_care():
    counted = Counted(is_singular_where_discarded, POINTS[0])
    for point in ([0.205, 2.5], *POINTS[:4]):
        counted.check(point)
    assert counted.is_compiled and len(counted.runs) <= 1


@over([QUICK, ad.Jax()])
def test_an_arm_that_is_not_taken_does_not_spoil_the_hessian(backend):
    hessian = ad.prepare(ad.hessian, returns_early, backend, np.array([1.0, 2.0]))
    np.testing.assert_allclose(hessian(np.array([-2.0, 3.0])), [[-0.75, -0.5], [-0.5, 0]], atol=1e-14)
    np.testing.assert_allclose(hessian(np.array([1.0, -4.0])), [[0, 0], [0, -1 / 32]], atol=1e-14)


def iterates(x):
    y = 3 * x[0]
    while abs(y) > 1:
        y = y / 2
    return y * x[1]


def masks(x):
    return np.sum(x[x > 0] ** 2) + x[0]


def indexes(x):
    return [1.0, 5.0, -2.0][int(abs(x[0]))] * x[1] + x[math.floor(x[1]) % 2]


def changes_shape(x):
    return np.sum(np.ones(3) * x[1] if x[0] > 0 else x)


def leaves_a_loop(x):
    total = 0.0
    for t in range(3):
        total += x[0] ** 2
        if total > 0.8:
            break
    return total * t * x[1]


def aliases(x):
    a, b = x * 2, x * 3
    chosen = a if x[0] > 0 else b
    chosen[1] = 5.0
    return a @ b


def aliases_constants(x):
    a, b = np.ones(2), np.ones(2)
    chosen = a if x[0] > 0 else b
    a += 1
    return chosen @ x


def aliases_lists(x):
    a, b = [1.0], [2.0]
    chosen = a if x[0] > 0 else b
    a[0] = x[1]
    return chosen[0] * x[0]


def counts_in_integers(x):
    counts = np.zeros(2, int)
    if x[0] > 0:
        counts[0] += 1
    return (counts + 1) @ x


def uses_up_an_iterator(x):
    numbers = iter([2.0, 3.0])
    first = sum(numbers) if x[0] > 0 else 1.0
    return first * x[0] + sum(numbers) * x[1]


def recurses(x):
    def halved(y):
        return y if abs(y) < 1 else halved(y / 2) + 1

    return halved(x[0]) * x[1]


def catches(x):
    try:
        y = [x[0]][3] if x[0] > 0 else x[0] ** 2
    except IndexError:
        y = x[1]
    return y * x[1]


def raises_integers(x):
    n = 2 if x[0] > 0 else -3
    return 2**n * x[1]


def asks_for_identity(x):
    flag = True if x[0] > 0 else False  # noqa: SIM210
    return x[0] if flag is True else x[1] ** 2


GUARDED = [
    *(iterates, masks, indexes, changes_shape, leaves_a_loop, aliases, aliases_constants, aliases_lists),
    *(counts_in_integers, uses_up_an_iterator, recurses, catches, raises_integers, asks_for_identity),
]


@pytest.mark.parametrize("f", GUARDED)
def test_each_new_path_is_recorded_and_kept(f):
    counted = Counted(f, POINTS[0])
    for point in POINTS:
        counted.check(point)
    assert counted.runs
    counted.runs.clear()
    for point in POINTS:
        counted.check(np.add(point, 0.001))
    assert counted.is_compiled and not counted.runs


def test_the_arm_not_taken_never_raises_warns_prints_or_stores(capsys):
    log, buffer = {}, np.zeros(2)

    def f(x):
        if x[0] < 0:
            raise ValueError("negative")
        if x[0] > 5:
            warnings.warn("large", stacklevel=1)
        if x[0] > 6:
            print("larger")
        if x[0] > 7:
            log["seen"], buffer[0] = True, x[0]
        return x[0] * x[1]

    gradient = ad.prepare(ad.gradient, f, QUICK, np.array([1.0, 2.0]))
    assert not log and not buffer.any() and not capsys.readouterr().out
    np.testing.assert_array_equal(gradient(np.array([3.0, 4.0])), [4, 3])
    with pytest.raises(ValueError, match="negative"):
        gradient(np.array([-1.0, 2.0]))


@over([QUICK, ad.Auto()])
def test_paths_that_keep_changing_end_with_one_warning_that_names_the_line(backend):
    gradient = ad.prepare(ad.gradient, iterates, backend, np.array([0.1, 1.0]))
    with pytest.warns(ad.PerformanceWarning, match=r"test_both_arms.py:\d+,\s+while abs") as caught:
        for n in range(1, 15):
            np.testing.assert_allclose(gradient(np.array([0.25 * 2**n, 1.0])), [3 / 2**n, 0.75])
    assert len(caught) == 1 and "not compiled" in repr(gradient)
