"""Random programs over random trees, with `DifferentiateWith` at random places."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import anydiff as ad
from anydiff.testing import assert_agree
from support import EXACT

MATRIX = np.array([[0.5, -0.25, 0.0], [0.125, 0.75, -0.5], [0.25, 0.0, 1.0]])

# Each is smooth and tame everywhere. Values are scalars or have the shape (3,), which JAX compiles once.
OPERATIONS = {
    "add": lambda xp, a, b: a + b,
    "subtract": lambda xp, a, b: a - 0.5 * b,
    "multiply": lambda xp, a, b: xp.tanh(a) * b,
    "divide": lambda xp, a, b: a / (2 + b * b),
    "sin": lambda xp, a, b: xp.sin(a),
    "hypot": lambda xp, a, b: xp.sqrt(1 + a * a + b * b),
    "sum": lambda xp, a, b: xp.sum(a) * xp.cos(b),
    "matmul": lambda xp, a, b: MATRIX @ (a * np.ones(3)),
    "index": lambda xp, a, b: (a * np.ones(3))[1] + b,
}


class Pair(NamedTuple):
    left: Any
    right: Any


@dataclasses.dataclass(frozen=True)
class Record:
    value: Any
    label: str


def trees(leaves, most):
    def containers(children):
        return st.one_of(
            st.tuples(children, children),
            st.builds(Pair, children, children),
            st.builds(Record, children, st.just("label")),
            st.builds(lambda b, a: {"b": b, "n": 3, "a": a, "none": None}, children, children),
        )

    return st.recursive(leaves, containers, max_leaves=most)


def leaves_of(tree):
    if isinstance(tree, Record):
        return leaves_of(tree.value)
    if isinstance(tree, (tuple, dict)):
        return [a for child in (tree.values() if isinstance(tree, dict) else tree) for a in leaves_of(child)]
    return [] if tree is None or isinstance(tree, int) else [tree]


def evaluate(expression, x, wrap=True):
    """An expression is the index of a leaf, `(operation, a, b)` or `(backend, expression)`."""
    match expression:
        case (str(name), a, b):
            a, b = evaluate(a, x, wrap), evaluate(b, x, wrap)
            return OPERATIONS[name](ad.namespace(a, b), a, b)
        case (backend, inner):
            f = functools.partial(evaluate, inner, wrap=wrap)
            return ad.DifferentiateWith(f, backend)(x) if wrap else f(x)
    leaves = leaves_of(x)
    return leaves[expression % len(leaves)]


def expressions(depth):
    """Differences are only innermost: nested ones multiply their evaluations."""
    if depth == 0:
        return st.integers(0, 3)
    inner = expressions(depth - 1)
    modes = [cls(mode=mode) for cls in map(type, EXACT) for mode in ("auto", "forward")]
    operation = st.tuples(st.sampled_from(sorted(OPERATIONS)), inner, inner)
    backends = [*modes, ad.FiniteDiff(), ad.FiniteDiff()] if depth == 1 else modes
    return st.one_of(operation, st.tuples(st.sampled_from(backends), operation), operation)


numbers = st.integers(-16, 16).map(lambda k: k / 8 + 0.0625)
inputs = trees(st.one_of(numbers, st.lists(numbers, min_size=3, max_size=3).map(np.array)), 4)
seeded = functools.partial(
    settings,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


def random_like(tree, rng):
    vector, unravel = ad.ravel(tree)
    return unravel(rng.uniform(-1, 1, vector.size))


def dot(a, b):
    return ad.ravel(a)[0] @ ad.ravel(b)[0]


@seeded(max_examples=24)
@given(inputs, expressions(3), expressions(2), st.integers(0, 99))
def test_backends_agree_and_the_pullback_is_the_adjoint(x, first, second, seed):
    def f(x, wrap=True):
        return {"first": evaluate(first, x, wrap), "rest": (evaluate(second, x, wrap), 7)}

    rng = np.random.default_rng(seed)
    dx, dy = random_like(x, rng), random_like(f(x, False), rng)
    expected = ad.pushforward(f, ad.Autograd(), x, dx, False)
    assert_agree(ad.pushforward, f, [ad.FiniteDiff()], x, dx, False, expected=expected)
    assert_agree(ad.pushforward, f, EXACT, x, dx, expected=expected)
    for backend in EXACT:
        assert dot(ad.pullback(f, backend, x, dy), dx) == pytest.approx(
            dot(dy, expected), rel=1e-9, abs=1e-10
        )


@seeded(max_examples=12)
@given(inputs, expressions(2), st.integers(0, 99))
def test_backends_agree_at_second_order(x, expression, seed):
    def f(x, wrap=True):
        y = evaluate(expression, x, wrap)
        return ad.namespace(y).sum(y * y)

    v = random_like(x, np.random.default_rng(seed))
    expected = ad.gradient_and_hvp(f, ad.Autograd(), x, v, False)
    assert_agree(ad.gradient_and_hvp, f, [ad.FiniteDiff()], x, v, False, expected=expected)
    assert_agree(ad.gradient_and_hvp, f, EXACT, x, v, expected=expected)
