"""The idioms that defeat other tools. NumPy gives the values, and central differences the derivatives."""

import copy
import functools
import logging
import math
import numbers
import operator

import jax
import numpy as np
import plain_helpers as helpers
import pytest
import scipy.sparse
import scipy.sparse.linalg
import scipy.stats
from quick_jit import quick_jit

import anydiff as ad

X = np.array([0.7, -0.4, 1.3])
MATRIX = np.arange(9.0).reshape(3, 3) / 4
SPARSE = scipy.sparse.csr_array([[1.0, 0, 2], [0, 0, 0], [0, 3, 4], [5, 0, 0]])
FACTOR = scipy.sparse.linalg.splu(scipy.sparse.csc_array(MATRIX + np.eye(3)))
DATA = np.array([0.3, 1.1, 2.5, 0.9])
BACKENDS = pytest.mark.parametrize("backend", [ad.Jax(), ad.Torch(), ad.Autograd()], ids=lambda b: b.name)


def fill_zeros(x):
    out = np.zeros(4)
    for i in range(3):
        out[i + 1] = out[i] * x[i] + x[i] ** 2
    return out


def read_ahead_of_the_loop(x):
    out = np.ones(4)
    for i, previous in enumerate(out[:-1]):
        out[i + 1] = previous * x[i]
    return out


def add_to_slices(x):
    g = np.zeros_like(x)
    g[1:] += x[:-1] ** 2
    g[:-1] -= x[1:] * g[1:]
    return g


def write_through_views(x):
    a = np.outer(x, x)
    row, column, flat = a[0], a.T[1], a.reshape(-1)
    row *= x
    column[::-1] = np.sin(x)
    flat[8] = row[1]
    return np.concatenate([a.ravel(), row, column])


def views_from_before_the_write(x):
    a = np.ones((2, 3), order="F")
    alias, rows, held = a, list(a), {"corner": a[1:, 1:]}
    a[:, 1] = x[:2]
    a += x
    return np.concatenate([alias[0] * 2, sum(rows), held["corner"][0], -rows[0]])


def copies_are_not_views(x):
    a = np.outer(x, x)
    kept = [
        a.T.reshape(-1),
        a.flatten(),
        a[[0, 1]].ravel(),
        np.array(a[0]),
        copy.deepcopy(a)[0],
        a[:, 0].ravel(),
    ]
    entry = a[0, 0]
    entry += 1
    a[0] = 5.0
    return np.concatenate([*kept, [entry], a[0]])


def write_to_a_copy_of_a_constant(x):
    a, b = MATRIX.copy(), 2 * MATRIX
    a[0, 1], b[np.diag_indices(3)] = x[0], x
    return a @ b @ x


def constant_changes_after_use(x):
    weights = np.ones(3)
    first = weights * x
    weights[0] = 7
    return first * x + weights


def write_to_the_argument(x):
    x *= 3
    x[0] = x[1] * x[2]
    return x


def complex_parts(x):
    z = x * (1 + 2j)
    real = z.real
    z *= 1j
    z.imag[0] = x[1] ** 2
    real[2] = x[0] ** 3
    return np.concatenate([real, z.imag, abs(z)])


def scalar_mask(x):
    y = x**2
    y[x < 0] = 3 * x[0]
    return y


def masks(x):
    y = np.empty_like(x)
    positive = x > 0
    y[positive] = np.sqrt(x[positive])
    y[~positive] = x[~positive] ** 3
    return y


@np.errstate(all="ignore")
def singular_entries_thrown_away(x):
    inverse = ((x[:, None] - x) ** 2) ** -0.5
    np.fill_diagonal(inverse, 0)
    nested = np.where(x < 0, x, np.where(x < 1, x * np.log(x), np.sqrt(x - 1)))
    return inverse @ x + nested + np.nansum(np.sqrt(x)) + np.log(x * [1, 0, 1])[[0, 2]].sum()


def repeated_indices(x):
    y, z, w = np.zeros(2), np.ones(2), np.ones(2)
    np.add.at(y, [0, 1, 0], x**2)
    np.multiply.at(z, [0, 1, 0], x)
    w[[0, 1, 0]] += x
    return np.concatenate([y, z, w])


def ufunc_methods(x):
    ufuncs = (np.add, np.multiply, np.maximum, np.subtract, np.logaddexp)
    parts = [(f.reduce(x), f.accumulate(x), f.outer(x, x[:2]).ravel(), f.reduceat(x, [0, 2])) for f in ufuncs]
    return np.hstack([a for part in parts for a in part])


def out_arguments(x):
    y, z, total = np.zeros(3), np.full(3, 2.0), np.zeros(3)
    np.multiply(x, x, y)
    np.sin(y, out=y)
    np.sqrt(x, out=z, where=x > 0)
    np.sum(np.outer(x, x), axis=0, out=total)
    return y + z + total + np.dot(MATRIX, x, out=np.empty(3))


def branch(x):
    return x**2 if x[0] > 0 else -x


def loop_until(x):
    y = x[2]
    while y < 20:
        y = y * y + x[0]
    return y


def type_tests(x):
    assert isinstance(x, np.ndarray) and type(x) is np.ndarray and not np.isscalar(x)
    assert isinstance(x[0], (float, numbers.Real)) and np.isscalar(x[0]) and type(float(x[0])) is float
    assert x.dtype == float and not hasattr(x, "value") and not hasattr(x[0], "__len__")
    try:
        len(x[0])
    except TypeError:
        return helpers.by_type(x)


def catches_linalg_error(x):
    try:
        return np.linalg.cholesky(np.diag(x))[0]
    except np.linalg.LinAlgError:
        return x**3


def python_numbers(x):
    a, b, c = x.tolist()
    total = math.fsum([math.sin(a), float(b) ** 2, x[2].item() * c]) + math.prod(x) + np.float64(a)
    return total + max(a, b, 0.0) + min(x) + abs(b) + sum(v * v for v in x) + pow(c, a) + complex(a, b).imag


def higher_order(x):
    product = functools.reduce(operator.mul, map(math.exp, map(float, x)))
    partial = functools.partial(helpers.rotate, angle=x[0])
    return product * np.fromiter((v**2 for v in x), float)[:2] + partial()[0] + helpers.cached_square(x[1])


def local_import(x):
    from math import exp

    import numpy

    return numpy.array([exp(x[0]), x[1]])


def objects(x):
    spring = x[0] * (helpers.Spring(x) + helpers.Spring([1, 2, 3]))
    return spring(x[1], scale=spring[2]) + helpers.Point(x[0], x[1] ** 2).both


def logs(x):
    logging.getLogger("plain").warning("%f %s", x[0], x)
    print(x, f"{x[0]:.3f}", "%g" % x[1], repr(x[2]))  # noqa: UP031
    return x**2


def statements(x):
    def decorate(g):
        return lambda: g() * 2

    @decorate
    @decorate
    def inner():
        return np.array([x[0], 1.0])

    @(lambda cls: cls)
    class Local:
        def entries(self):
            yield from (float(v) for v in x)

    with np.errstate(all="ignore"):
        try:
            first, *rest = Local().entries()
        finally:
            scale = {"k": 2}.get(*["k"], **{})
    return inner() * first * scale + np.array(rest)


def object_arrays(x):
    a = np.empty(2, dtype=object)
    a[0], a[1] = x[0] * x[1], 2.0
    return np.array(a, dtype=float) * a.astype(float)


def flat_and_shape(x):
    a = np.eye(3) * x
    a.flat[1::4] = x[:2] ** 2
    a.sort(axis=0)
    b = np.zeros((2, 2))
    b.flat[::3] = x[0]
    b[1].fill(x[1])
    return np.append(a, b)


COMPILED = {
    **{
        f.__name__: f
        for f in (
            fill_zeros,
            read_ahead_of_the_loop,
            add_to_slices,
            write_through_views,
            views_from_before_the_write,
        )
    },
    **{
        f.__name__: f
        for f in (copies_are_not_views, write_to_a_copy_of_a_constant, constant_changes_after_use)
    },
    **{
        f.__name__: f
        for f in (write_to_the_argument, complex_parts, scalar_mask, repeated_indices, ufunc_methods)
    },
    **{
        f.__name__: f
        for f in (out_arguments, type_tests, python_numbers, higher_order, local_import, objects)
    },
    **{
        f.__name__: f for f in (singular_entries_thrown_away, logs, statements, object_arrays, flat_and_shape)
    },
    "asarray": lambda x: np.asarray(x) ** 2 + np.atleast_1d(x[0]),
    "array_of_entries": lambda x: np.array([[x[0], x[1] ** 2], [1, x[2]]]),
    "list_operands": lambda x: np.sin([x[0], 1.0]) * [x[1], 2] + np.dot([x[2], 1], [[1, 2], [3, x[0]]]),
    "helper": lambda x: helpers.rotate(x[0]) @ x[1:] + helpers.OFFSETS.dot(x),
    "indexing": lambda x: np.hstack(
        [np.outer(x, x)[::-2, None, 1:][..., 0].ravel(), x[[2, -3]], x[np.argmax(x)]]
    ),
    "sparse": lambda x: (
        SPARSE @ x**2 + SPARSE.dot(x) + (np.append(x, 1) @ SPARSE)[0] + scipy.sparse.csc_matrix(SPARSE) * x
    ),
    "polynomials": lambda x: np.poly1d([1, 2, 3])(x) + np.polynomial.Polynomial([1, 2, 3])(x),
    "floors": lambda x: np.sqrt(np.maximum(x, 0)) + np.sqrt(np.clip(x, 0, None)),
    "factored": lambda x: FACTOR.solve(x**2) + FACTOR.solve(x, "T"),
    "draws": lambda x: np.random.default_rng(0).normal(x, x[0]) ** 2,
    "vectorize": lambda x: np.vectorize(lambda a, b: math.sin(a * b))(x, 2),
    "likelihood": lambda x: (
        scipy.stats.norm.logpdf(DATA, x[1], x[0]) + scipy.stats.gamma(x[2], scale=x[0]).pdf(DATA)
    ),
    "counts": lambda x: scipy.stats.poisson.logpmf([0, 3], x[0]) + scipy.stats.binom.logpmf([1, 2], 5, x[0]),
    "tails": lambda x: (
        scipy.stats.norm.cdf(x)
        + scipy.stats.lognorm.logpdf(x + 1, x[2])
        + scipy.stats.expon.logsf(x, scale=x[0])
    ),
    "multivariate": lambda x: scipy.stats.multivariate_normal.logpdf(MATRIX, x, np.eye(3) + np.outer(x, x)),
}
BRANCHING = {f.__name__: f for f in (masks, branch, loop_until)}
EAGER = {
    "catches_linalg_error": catches_linalg_error,
    "student": lambda x: scipy.stats.t.logpdf(DATA, x[2], x[1], x[0]),
    "simple_eigenvector": lambda x: np.linalg.eigh(np.eye(3) + np.outer(x, x))[1][:, -1] ** 2,
}


def differences(f, x, step=1e-6):
    columns = [(np.asarray(f(x + step * e)) - f(x - step * e)) / (2 * step) for e in np.eye(len(x))]
    return np.stack(columns, -1)


def check(operator, f):
    x = X.copy()
    y, jacobian = operator(x)
    np.testing.assert_array_equal(x, X)
    np.testing.assert_allclose(y, f(X.copy()), rtol=1e-12, atol=1e-14)
    np.testing.assert_allclose(jacobian, differences(f, X), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("name", [*COMPILED, *BRANCHING, *EAGER])
@pytest.mark.parametrize("backend", [ad.Torch(), ad.Autograd()], ids=lambda b: b.name)
def test_idiom_has_the_right_jacobian(backend, name):
    f = (COMPILED | BRANCHING | EAGER)[name]
    check(lambda x: ad.value_and_jacobian(ad.from_numpy(f), backend, x), f)


@pytest.mark.parametrize("name", COMPILED)
def test_idiom_compiles(name):
    g = ad.from_numpy(COMPILED[name])
    with jax.enable_x64(True):
        check(quick_jit(lambda x: (g(x), jax.jacrev(g)(x))), COMPILED[name])


@pytest.mark.parametrize("name", BRANCHING)
def test_a_branch_on_a_value_is_not_frozen(name):
    f = ad.from_numpy(BRANCHING[name])
    check(ad.prepare(ad.value_and_jacobian, f, ad.Jax(), np.array([-0.5, 0.4, 3.0])), f)


@pytest.mark.parametrize(
    "name", ["write_through_views", "repeated_indices", "objects", "factored", "likelihood"]
)
@BACKENDS
def test_second_order(backend, name):
    def f(x):
        return np.sum(np.cos(COMPILED[name](x)))

    expected = differences(lambda x: differences(f, x, 1e-4), X, 1e-4)
    np.testing.assert_allclose(ad.prepare(ad.hessian, f, backend, X)(X), expected, rtol=1e-3, atol=1e-5)


@BACKENDS
def test_a_squared_norm_is_smooth_at_zero(backend):
    def f(x):
        return (
            np.linalg.norm(x) ** 2
            + np.sum(np.abs(x) ** 2)
            + np.sum(x ** np.arange(3))
            + np.sinc(x[0] / np.pi)
        )

    hessian = ad.prepare(ad.hessian, f, backend, np.zeros(3))(np.zeros(3))
    np.testing.assert_allclose(hessian, np.diag([4 - 1 / 3, 4, 6]), rtol=1e-14)


@BACKENDS
def test_special_functions_that_a_framework_lacks_have_second_derivatives(backend):
    second = ad.prepare(ad.second_derivative, lambda t: scipy.special.j0(t), backend, 1.0)
    np.testing.assert_allclose(second(0.7), scipy.special.jvp(0, 0.7, 2), rtol=1e-13)
