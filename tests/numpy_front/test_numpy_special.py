"""Special functions and distributions against mpmath, over wide ranges: values, slopes and second derivatives."""

import functools
import importlib.util
import itertools
import math

import jax
import mpmath as mp
import numpy as np
import pytest
import scipy.linalg
import scipy.special as sp
from numpy.testing import assert_allclose, assert_array_less
from quick_jit import quick_jit
from scipy import stats
from table_entries import ENTRIES

import anydiff as ad

EAGER = [name for name in ("torch", "autograd") if importlib.util.find_spec(name)]
DIGITS, STEP = 90, mp.mpf(2) ** -70


def lower_gamma(a, x):
    return x**a * mp.exp(-x) / mp.gamma(a + 1) * mp.hyp1f1(1, a + 1, x, maxterms=10**6)


def lower_beta(a, b, x):
    if x > (a + 1) / (a + b + 2):
        return 1 - lower_beta(b, a, 1 - x)
    return x**a * (1 - x) ** b / (a * mp.beta(a, b)) * mp.hyper([a + b, 1], [a + 1], x, maxterms=10**6)


def student(v, x):
    return 0.5 + x * mp.hyp2f1(0.5, (v + 1) / 2, 1.5, -x * x / v) / (mp.sqrt(v) * mp.beta(0.5, v / 2))


def fisher(m, n, x):
    return lower_beta(m / 2, n / 2, m * x / (m * x + n))


def skew_normal(x, a):
    """With the series of Owen's T function."""
    terms = (lower_gamma(j + 1, x * x / 2) * (-a * a) ** j * a / (2 * j + 1) for j in range(40))
    return mp.ncdf(x) - (mp.atan(a) - sum(terms)) / mp.pi


def faddeeva(z):
    return mp.exp(-z * z) * mp.erfc(-1j * z)


def inverse(function, start):
    """By the secant method, from SciPy's answer."""

    def solve(*args):
        guess = mp.mpf(start(*map(float, args)))
        return mp.findroot(lambda x: function(*args[:-1], x) / args[-1] - 1, (guess, guess * (1 - 1e-13)))

    return solve


def grid(*axes):
    return list(itertools.product(*axes))


def both_signs(*points):
    return [*points, *(-p for p in points)]


WIDE = [1e-9, 0.03, 0.9, 4.0, 30.0, 1e3, 1e8]
PROBABILITIES = [1e-30, 1e-5, 0.3, 0.6, 0.999]
GAMMA = [(1e-3, 1e-6), (1e-3, 3.0), (0.5, 1.4), (1.0, 1e-5), (2.0, 60.0), (9.0, 11.0), (200.0, 200.0)]
GAMMA += [(200.0, 90.0), (151.0, 290.0), (1e5, 1.003e5)]
BETA = [(800.0, 800.0, 0.5), (0.01, 0.02, 0.3), (0.5, 0.5, 0.999), (2.0, 3.0, 1e-6), (1.0, 1.0, 0.4)]
BETA += [(3e3, 0.7, 0.9995), (0.2, 1e6, 3e-6), (40.0, 300.0, 0.3), (1e4, 2e4, 0.33)]
QUANTILES = grid([0.3, 2.0, 300.0], [1e-12, 0.4, 0.99])
BETA_QUANTILES = [(0.5, 2.0, 0.01), (3.0, 4.0, 0.9), (500.0, 300.0, 0.4)]
FISHER = [(3.0, 7.0, 0.01), (5.0, 2.5, 1e9), (300.0, 400.0, 1.1)]

# For each function: the same in mpmath, and points. Its leading arguments are constants if it is in `CONSTANTS`.
CASES = {
    "beta": (mp.beta, [(1e13, 0.3), (2.0, 1e-10), (300.0, 400.0), (-2.5, 1.2), (0.3, -7.6), (-1.2, -3.3)]),
    "betainc": (lower_beta, BETA),
    "betaincc": (lambda a, b, x: lower_beta(b, a, 1 - x), BETA),
    "betainccinv": (inverse(lambda a, b, x: 1 - lower_beta(a, b, x), sp.betainccinv), BETA_QUANTILES),
    "betaincinv": (inverse(lower_beta, sp.betaincinv), BETA_QUANTILES),
    "betaln": (lambda a, b: mp.log(abs(mp.beta(a, b))), [(1e13, 0.3), (1e-8, 3.0), (8e5, 9e5), (-2.5, 1.2)]),
    "binom": (
        mp.binomial,
        [(201.0, 3.0), (1e12, 2.5), (900.0, 450.0), (3.0, 5.0), (0.5, 1e4), (-2.5, 2.0), (4.0, -1.0)],
    ),
    "boxcox": (lambda x, p: (x**p - 1) / p, grid([1e-9, 1.01, 1e9], [-2.0, 1e-9, 0.4])),
    "boxcox1p": (lambda x, p: ((1 + x) ** p - 1) / p, grid([-0.9, 1e-3, 1e9], [-2.0, 0.4])),
    "cbrt": (lambda x: mp.sign(x) * mp.cbrt(abs(x)), both_signs(1e-30, 8.0, 1e30)),
    "chdtr": (lambda v, x: lower_gamma(v / 2, x / 2), [(1.0, 0.01), (400.0, 410.0)]),
    "chdtrc": (lambda v, x: 1 - lower_gamma(v / 2, x / 2), [(3.0, 80.0), (400.0, 410.0)]),
    "chdtri": (inverse(lambda v, x: 1 - lower_gamma(v / 2, x / 2), sp.chdtri), [(3.0, 1e-9), (400.0, 0.6)]),
    "cosm1": (lambda x: mp.cos(x) - 1, [1e-9, 3.0, -1e4]),
    "dawsn": (
        lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x),
        both_signs(1e-3, 0.7, 7.9, 8.1, 1e3, 1e8),
    ),
    "digamma": (mp.digamma, [*WIDE, -0.3, -20.4]),
    "ellipe": (mp.ellipe, [0.0, 1e-9, 0.49, 0.51, 1 - 1e-9, -0.6, -1e9]),
    "ellipk": (mp.ellipk, [0.0, 1e-9, 0.49, 0.51, 1 - 1e-9, -0.6, -1e9]),
    "entr": (lambda x: -x * mp.log(x), WIDE),
    "erf": (mp.erf, both_signs(1e-9, 0.9, 8.0)),
    "erfc": (mp.erfc, [-8.0, 1e-9, 0.9, 25.0]),
    "erfcinv": (inverse(mp.erfc, sp.erfcinv), [1e-100, 1e-5, 0.9, 1.999]),
    "erfcx": (lambda x: mp.exp(x * x) * mp.erfc(x), [-20.0, 0.0, 3.0, 7.9, 8.1, 50.0, 1e8]),
    "erfi": (mp.erfi, both_signs(1e-9, 0.9, 25.0)),
    "erfinv": (mp.erfinv, both_signs(1e-9, 0.5, 0.999999)),
    "exp1": (mp.e1, [1e-30, 0.9, 600.0]),
    "exp10": (lambda x: 10**x, [-200.0, 0.0, 200.0]),
    "exp2": (lambda x: 2**x, [-900.0, 0.0, 900.0]),
    "expi": (mp.ei, both_signs(1e-30, 0.9, 600.0)),
    "expit": (lambda x: 1 / (1 + mp.exp(-x)), [0.0, *both_signs(0.9, 40.0, 80.0)]),
    "expm1": (mp.expm1, [-5.0, 1e-12, 600.0]),
    "exprel": (lambda x: mp.expm1(x) / x, both_signs(1e-12, 0.06, 0.51, 600.0)),
    "factorial": (mp.factorial, [0.0, 2.5, 160.0]),
    "fdtr": (fisher, FISHER),
    "fdtrc": (lambda *args: 1 - fisher(*args), FISHER),
    "fdtri": (inverse(fisher, sp.fdtri), [(3.0, 7.0, 0.01), (30.0, 2.5, 0.999)]),
    "gamma": (mp.gamma, [1e-9, 0.9, 160.0, -0.3, -100.5]),
    "gammainc": (lower_gamma, GAMMA),
    "gammaincc": (lambda a, x: 1 - lower_gamma(a, x), GAMMA),
    "gammainccinv": (inverse(lambda a, x: 1 - lower_gamma(a, x), sp.gammainccinv), QUANTILES),
    "gammaincinv": (inverse(lower_gamma, sp.gammaincinv), QUANTILES),
    "gammaln": (lambda x: mp.log(abs(mp.gamma(x))), [*WIDE, -0.3, -20.4]),
    "gammasgn": (lambda x: mp.sign(mp.gamma(x)), [0.5, -0.3, -1.5]),
    "gdtr": (lambda rate, a, x: lower_gamma(a, rate * x), [(2.0, 3.0, 0.01), (0.5, 200.0, 390.0)]),
    "gdtrc": (lambda rate, a, x: 1 - lower_gamma(a, rate * x), [(2.0, 3.0, 30.0), (0.5, 200.0, 390.0)]),
    "huber": (lambda d, r: r * r / 2 if abs(r) <= d else d * (abs(r) - d / 2), grid([0.5], [0.0, -0.3, 1e9])),
    "hyp1f1": (mp.hyp1f1, grid([0.5, -3.0], [2.5], [-60.0, 0.0, 200.0])),
    "hyp2f1": (mp.hyp2f1, grid([0.5], [1.3], [2.5], [-1e3, 0.0, 0.99])),
    "i0": (lambda x: mp.besseli(0, x), [0.0, -0.9, 600.0]),
    "i0e": (lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), both_signs(1e-9, 4.0, 99.0, 101.0, 1e8)),
    "i1": (lambda x: mp.besseli(1, x), [0.0, -0.9, 600.0]),
    "i1e": (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), both_signs(1e-3, 4.0, 99.0, 101.0, 1e8)),
    "inv_boxcox": (lambda y, p: (1 + p * y) ** (1 / p), grid([-0.4, 1e-9, 0.45], [-2.0, 1e-9, 0.23])),
    "inv_boxcox1p": (lambda y, p: (1 + p * y) ** (1 / p) - 1, grid([-0.4, 1e-9, 30.0], [1e-9, 2.0])),
    "iv": (mp.besseli, grid([0.3, 20.0], [1e-3, 5.0, 600.0])),
    "ive": (lambda v, x: mp.besseli(v, x) * mp.exp(-x), grid([0.3, 20.0], [1e-3, 5.0, 101.0, 401.0, 1e8])),
    "j0": (lambda x: mp.besselj(0, x), [0.0, -0.9, 1e4]),
    "j1": (lambda x: mp.besselj(1, x), [0.0, -0.9, 1e4]),
    "jv": (mp.besselj, grid([0.3, 20.0], [1e-3, 5.0, 1e4])),
    "k0": (lambda x: mp.besselk(0, x), [1e-9, 600.0]),
    "k1": (lambda x: mp.besselk(1, x), [1e-9, 600.0]),
    "k0e": (lambda x: mp.besselk(0, x) * mp.exp(x), [1e-9, 1e8]),
    "k1e": (lambda x: mp.besselk(1, x) * mp.exp(x), [1e-9, 1e8]),
    "kl_div": (lambda x, y: x * mp.log(x / y) - x + y, [(1e-9, 2.0), (3.0, 2.0), (1e9, 1e-9)]),
    "kv": (mp.besselk, grid([0.3, 20.5], [1e-3, 5.0, 600.0])),
    "kve": (lambda v, x: mp.besselk(v, x) * mp.exp(x), grid([0.3, 20.5], [1e-3, 5.0, 421.0, 1e8])),
    "lambertw": (mp.lambertw, [0.0, -0.36, 1e-9, 3.0, 1e100]),
    "log1p": (mp.log1p, [-0.999, 1e-12, 1e100]),
    "log_expit": (lambda x: -mp.log1p(mp.exp(-x)), [0.0, *both_signs(0.9, 40.0, 80.0)]),
    "log_ndtr": (lambda x: mp.log(mp.ncdf(x)), [-1e8, -40.0, -11.4, -11.2, 0.0, 3.0, 12.0]),
    "loggamma": (mp.loggamma, WIDE),
    "logit": (lambda p: mp.log(p / (1 - p)), [1e-100, 0.2, 0.5 + 1e-4, 1 - 1e-9]),
    "multigammaln": (
        lambda a: 1.5 * mp.log(mp.pi) + sum(mp.loggamma(a - j / 2) for j in range(3)),
        [1.001, 1e8],
    ),
    "ndtr": (mp.ncdf, [-35.0, 0.0, 0.9, 12.0]),
    "ndtri": (inverse(mp.ncdf, sp.ndtri), PROBABILITIES),
    "ndtri_exp": (inverse(lambda x: mp.log(mp.ncdf(x)), sp.ndtri_exp), [-1e3, -0.3, -1e-9]),
    "pdtr": (lambda k, m: 1 - lower_gamma(mp.floor(k) + 1, m), [(0.0, 1e-3), (2.5, 40.0), (150.0, 150.0)]),
    "pdtrc": (lambda k, m: lower_gamma(mp.floor(k) + 1, m), [(0.0, 1e-3), (2.5, 40.0), (150.0, 150.0)]),
    "poch": (mp.rf, [(1e13, 0.3), (2.0, 1e-9), (300.0, 40.0), (-2.5, 4.0), (-1e6 - 0.5, 2.25), (-3.0, 5.5)]),
    "polygamma": (lambda n, x: mp.polygamma(int(n), x), grid([0.0, 1.0, 4.0], [1e-3, 3.0, 1e8])),
    "powm1": (lambda x, y: x**y - 1, grid([1e-9, 1 + 1e-9, 50.0], [-2.0, 1e-9, 3.0])),
    "pseudo_huber": (lambda d, r: d * d * (mp.sqrt(1 + (r / d) ** 2) - 1), grid([0.5], [0.0, -0.3, 40.0])),
    "rel_entr": (lambda x, y: x * mp.log(x / y), [(1e-9, 2.0), (2.0 + 1e-9, 2.0), (1e100, 1e-100)]),
    "rgamma": (mp.rgamma, [0.0, -3.0, 1e-9, 0.9, 160.0, -100.5]),
    "softplus": (lambda x: mp.log1p(mp.exp(x)), [0.0, *both_signs(0.9, 40.0, 80.0)]),
    "stdtr": (
        student,
        [(0.1, 3.0), (1.0, -1e6), (3.0, 0.0), (3.0, 1e-3), (8.0, 50.0), (300.0, -6.0), (1e4, 1.5)],
    ),
    "stdtrit": (inverse(student, sp.stdtrit), grid([0.8, 5.0, 300.0], [1e-6, 0.7])),
    "wofz": (faddeeva, [0.0, 0.9, 8.1, 1e4]),
    "xlog1py": (lambda x, y: x * mp.log1p(y), grid([0.0, 1e9], [-0.999, 1e-12, 1e9])),
    "xlogy": (lambda x, y: x * mp.log(y), grid([0.0, 1e9], [1e-30, 1e9])),
    "y0": (lambda x: mp.bessely(0, x), [1e-9, 1e4]),
    "y1": (lambda x: mp.bessely(1, x), [1e-9, 1e4]),
    "yv": (mp.bessely, grid([0.3, 20.5], [1e-3, 5.0, 1e4])),
}
CONSTANTS = dict.fromkeys(("iv", "ive", "jv", "kv", "kve", "yv", "pdtr", "pdtrc", "polygamma"), 1)
CONSTANTS |= {"hyp1f1": 2, "hyp2f1": 3}
FUNCTIONS = {name: getattr(sp, name) for name in CASES} | {"multigammaln": lambda a: sp.multigammaln(a, 3)}


def derivatives(function, point, varying):
    """The value, gradient and Hessian by central differences, with digits to spare."""
    with mp.workdps(DIGITS):
        steps = [STEP * (abs(point[i]) or 1) for i in varying]

        @functools.cache
        def at(*moves):
            args = list(map(mp.mpmathify, point))
            for j, sign in moves:
                args[varying[j]] += sign * steps[j]
            return function(*args)

        def quotient(difference, step):
            is_noise = abs(difference) < 1e-82 * max(abs(at((j, 1))) for j in range(len(varying)))
            return 0 if is_noise else complex(difference / step)

        def second(i, j):
            if i == j:
                return quotient(at((i, 1)) - 2 * at() + at((i, -1)), steps[i] ** 2)
            i, j = sorted((i, j))
            along = at((i, 1), (j, 1)) + at((i, -1), (j, -1)) + 2 * at()
            across = sum(at((k, sign)) for k in (i, j) for sign in (1, -1))
            return quotient(along - across, 2 * steps[i] * steps[j])

        places = range(len(varying))
        gradient = [quotient(at((j, 1)) - at((j, -1)), 2 * steps[j]) for j in places]
        return complex(at()), gradient, [[second(i, j) for j in places] for i in places]


def expected_for(function, points, constants):
    """The arguments as rows, and the results with the points along their last axes."""
    points = [point if isinstance(point, tuple) else (point,) for point in points]
    results = [derivatives(function, point, range(constants, len(point))) for point in points]
    return np.array(points).T, *(np.moveaxis(part, 0, -1) for part in zip(*results, strict=True))


@functools.cache
def case(name):
    count = CONSTANTS.get(name, 0)
    rows, *expected = expected_for(*CASES[name], count)
    return lambda x: FUNCTIONS[name](*rows[:count], *x), rows[count:], *expected


def assert_close(got, expected, tolerance, scale=None):
    """Relatively, so that a tiny number must have its digits too. Only a zero may be off by the tolerance."""
    scale = abs(expected) if scale is None else scale
    assert_array_less(abs(got - expected) / np.where(scale == 0, 1, scale), tolerance)


def check(backend, f, x, value, gradient, hessian):
    """`f` is elementwise along the last axis of `x`."""
    # A second derivative may pass through zero, so its scale is also that of the slopes over the arguments.
    bends = np.sqrt(abs(gradient) / np.where(x == 0, 1, abs(x)) / 1000)
    for i, unit in enumerate(np.eye(len(x))[..., None] + np.zeros(x.shape)):
        y, slope, row = along(backend, f, x, unit)
        assert_close(y, value, 1e-11)
        assert_close(slope, gradient[i], 1e-9)
        assert_close(row, hessian[i].real, 1e-7, abs(hessian[i]) + bends[i] * bends)


def along(backend, f, x, dx):
    """The value, its slope along `dx`, and that of the gradient of its real part."""

    def total(x):
        return f(x).real.sum()

    def on_jax(x, dx):
        _, row = jax.jvp(jax.grad(ad.from_numpy(total)), (x,), (dx,))
        return *jax.jvp(ad.from_numpy(f), (x,), (dx,)), row

    if backend != "jax":
        return *ad.value_and_pushforward(f, backend, x, dx), ad.hvp(total, backend, x, dx)
    with jax.enable_x64(True):
        return [np.asarray(a) for a in compiled.setdefault(f, quick_jit(on_jax))(x, dx)]


compiled = {}


def test_every_special_function_has_a_case():
    names = {name.removeprefix("scipy.special.") for name in ENTRIES if name.startswith("scipy.special.")}
    assert names - CASES.keys() == {"logsumexp", "softmax", "log_softmax"}


@pytest.mark.parametrize("name", CASES)
def test_a_special_function_has_mpmaths_value_and_derivatives(name):
    check("autograd", *case(name))


# Those that the frameworks compute themselves, and a few that are built on them.
OWN = ["digamma", "erf", "erfc", "erfcx", "erfinv", "expit", "gammaln", "i0e", "i1e", "log_ndtr", "ndtri"]
OWN += ["gammainc", "lambertw", "polygamma"]


@pytest.mark.parametrize("backend", ["jax", *EAGER[:-1]])
@pytest.mark.parametrize("name", OWN)
def test_it_has_them_on_the_other_frameworks(name, backend):
    check(backend, *case(name))


# For each: the call, the same in mpmath, and a point at which a plain formula overflows, cancels or is 0 / 0.
HARD = {
    "binom": (sp.binom, mp.binomial, (201.0, 3.0)),
    "gamma.cdf": (stats.gamma.cdf, lambda x, a: lower_gamma(a, x), (200.0, 200.0)),
    "poisson.cdf": (lambda m: stats.poisson.cdf(150, m), lambda m: 1 - lower_gamma(151, m), (150.0,)),
    "betainc": (sp.betainc, lower_beta, (800.0, 800.0, 0.5)),
    "ellipk": (sp.ellipk, mp.ellipk, (0.0,)),
    "beta": (sp.beta, mp.beta, (1e13, 0.3)),
    "erfcx": (sp.erfcx, CASES["erfcx"][0], (1e8,)),
    "dawsn": (sp.dawsn, CASES["dawsn"][0], (1e8,)),
}


def value_and_gradient(f, backend, x, prepared, start):
    """If it is prepared, then at `start`, where the formulas take other branches than at `x`."""
    if prepared:
        return ad.prepare(ad.value_and_gradient, f, backend, start)(x)
    return ad.value_and_gradient(f, backend, x)


@pytest.mark.parametrize("backend", ["jax", *EAGER])
@pytest.mark.parametrize("name", HARD)
def test_the_operators_give_mpmaths_value_and_gradient_at_a_hard_point(name, backend, prepared):
    function, exact, point = HARD[name]
    value, gradient, _ = derivatives(exact, point, range(len(point)))
    start = np.full(len(point), 0.7)
    y, found = value_and_gradient(lambda x: function(*x), backend, np.array(point), prepared, start)
    assert_close(y, value, 1e-11)
    assert_close(found, np.array(gradient), 1e-9)


@pytest.mark.parametrize("backend", ["jax", *EAGER])
def test_entries_that_are_thrown_away_do_not_spoil_the_derivatives(backend):
    def f(x):
        return np.where(x > 0, sp.kv(0, x), 0)

    _, slope, row = along(backend, f, np.array([-1.0, 0.0, 2.0]), np.ones(3))
    assert_allclose([slope, row], [[0, 0, sp.kvp(0, 2.0, order)] for order in (1, 2)])


COMPLEX = {
    "dawsn": [0.3 + 0.4j, 1e6 + 1j, 1 + 9j],
    "digamma": [0.3 + 0.4j, -7.2 + 0.1j, -30 + 300j, 1e8 - 1e8j],
    "erf": [0.3 + 0.4j, 2 - 5j],
    "erfcx": [0.3 + 0.4j, 1e6 + 1e5j, -9 + 1j],
    "gamma": [0.3 + 0.4j, -7.2 + 0.1j, 20 - 30j],
    "lambertw": [0.3 + 0.4j, -3 + 1e-3j, 1e9j],
    "loggamma": [0.3 + 0.4j, -7.2 + 0.1j, -30 + 300j, 1e8 - 1e8j],
    "rgamma": [0.3 + 0.4j, -3 + 0j, 20 - 30j],
    "wofz": [0.3 + 0.4j, 7 + 1e-3j, 1e8 + 1j, 9j, 1 - 9j],
}


@pytest.mark.parametrize("backend", EAGER)
@pytest.mark.parametrize("name", COMPLEX)
def test_a_special_function_of_complex_numbers_does_too(name, backend):
    z, value, gradient, hessian = expected_for(CASES[name][0], COMPLEX[name], 0)
    y, slope, row = along(backend, lambda z: FUNCTIONS[name](z[0]), z, np.ones_like(z))
    assert_close(y, value, 1e-11)
    assert_close(slope, gradient[0], 1e-9)
    assert_close(row.conj(), hessian[0], 1e-7)


def test_gammaln_of_a_complex_number_raises_what_scipy_does():
    with pytest.raises(TypeError, match="gammaln"):
        ad.derivative(lambda t: sp.gammaln(t + 1j), "autograd", 1.0)


@pytest.mark.parametrize("name", CASES)
def test_a_special_function_keeps_single_precision(name):
    count = CONSTANTS.get(name, 0)
    constants, x = np.full((count, 1), 2, np.float32), np.full((len(case(name)[1]), 1), 0.7, np.float32)
    x += np.float32({"multigammaln": 1, "ndtri_exp": -1}.get(name, 0))

    def f(x):
        y = FUNCTIONS[name](*constants, *x)
        dtypes.append(y.dtype)
        return y

    dtypes = []
    expected, (y, dy) = f(x), ad.value_and_pushforward(f, "autograd", x, np.ones_like(x))
    assert dtypes[1] == dtypes[0]
    assert_allclose(y, expected, rtol=1e-5, atol=1e-6)
    assert_allclose(
        dy, ad.pushforward(f, "autograd", x.astype(float), np.ones(x.shape)), rtol=1e-4, atol=1e-5
    )


@pytest.mark.parametrize(
    ("f", "x", "gradient"),
    [
        (lambda x: sp.gammainc(*x), [1.0, 0.0], [0, 1]),
        (lambda x: sp.gammainc(*x), [30.0, 0.0], [0, 0]),
        (lambda x: sp.gammainc(x[0], [0.0, np.inf]).sum(), [0.5], [0]),
        (lambda x: sp.betainc(*x), [2.0, 1.0, 1.0], [0, 0, 2]),
        (lambda x: sp.betainc(*x, [0.0, 1.0]).sum(), [0.5, 0.5], [0, 0]),
        (lambda x: sp.stdtr(x[0], [-np.inf, 0.0, np.inf]).sum(), [3.0], [0]),
        (lambda x: sp.poch(x[0], 2), [-3.0], [-5]),
        (lambda x: sp.beta(x[0], 2), [-3.0], [5 / 36]),
        (lambda x: sp.boxcox(*x), [2.0, 0.0], [0.5, np.log(2) ** 2 / 2]),
        (lambda x: stats.gamma.cdf([-1.0, 0.0, np.inf], x[0], scale=x[1]).sum(), [0.5, 2.0], [0, 0]),
        (lambda x: stats.binom.cdf([-1, 0, 4, 9], 4, x[0]).sum(), [0.5], [-0.5]),
    ],
)
def test_the_ends_of_a_range_have_their_values_and_slopes(f, x, gradient):
    y, found = ad.value_and_gradient(f, "autograd", np.array(x))
    assert_allclose(y, f(np.array(x)), rtol=1e-13)
    assert_allclose(found, gradient, atol=1e-13)


@pytest.mark.parametrize("f", [sp.rgamma, lambda x: sp.poch(x, 210)])
def test_a_zero_stays_zero_where_its_neighbours_overflow(f):
    with np.errstate(all="ignore"), pytest.warns(ad.AccuracyWarning, match="not finite"):
        y, slope = ad.value_and_derivative(f, "autograd", -200.0)
    assert y == f(-200.0) == 0 and not np.isfinite(slope)


# For each distribution: its cdf in mpmath, and points: the argument, and then the shape parameters.
DISTRIBUTIONS = {
    "beta": (lambda x, a, b: lower_beta(a, b, x), [(0.01, 2.0, 3.0), (0.52, 800.0, 800.0)]),
    "binom": (lambda k, n, p: 1 - lower_beta(k + 1, n - k, p), [(0.0, 5.0, 0.3), (310.0, 1000.0, 0.3)]),
    "chi2": (lambda x, v: lower_gamma(v / 2, x / 2), [(0.01, 1.0), (90.0, 3.0), (410.0, 400.0)]),
    "f": (lambda x, m, n: fisher(m, n, x), [(0.01, 3.0, 7.0), (1e3, 5.0, 2.5)]),
    "gamma": (lambda x, a: lower_gamma(a, x), [(1e-5, 0.5), (40.0, 2.0), (200.0, 200.0)]),
    "invgamma": (lambda x, a: 1 - lower_gamma(a, 1 / x), [(0.02, 3.0), (50.0, 0.5)]),
    "lognorm": (lambda x, s: mp.ncdf(mp.log(x) / s), [(0.02, 0.5), (30.0, 2.0)]),
    "nbinom": (lambda k, n, p: lower_beta(n, k + 1, p), [(0.0, 2.5, 0.3), (900.0, 400.0, 0.3)]),
    "poisson": (lambda k, mean: 1 - lower_gamma(k + 1, mean), [(0.0, 30.0), (20.0, 2.0), (150.0, 150.0)]),
    "skewnorm": (skew_normal, [(-0.5, 2.0), (0.4, -1.5), (-1.0, 0.3)]),
    "t": (lambda x, v: student(v, x), [(-300.0, 2.5), (0.3, 0.7), (5.0, 200.0)]),
    "weibull_min": (lambda x, c: -mp.expm1(-(x**c)), [(1e-3, 2.0), (3.0, 2.5)]),
}
METHODS = {
    "cdf": lambda p: p,
    "sf": lambda p: 1 - p,
    "logcdf": mp.log,
    "logsf": lambda p: mp.log(1 - p),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_a_distribution_has_mpmaths_value_and_derivatives_in_its_shapes(name, method):
    (cdf, points), family = DISTRIBUTIONS[name], getattr(stats, name)
    count = {"binom": 2, "nbinom": 1, "poisson": 1}.get(name, 0)
    if count and method.startswith("log"):  # SciPy takes the logarithm of what has rounded to 1.
        points = points[-1:]
    rows, *expected = expected_for(lambda *args: METHODS[method](cdf(*args)), points, count)
    check("autograd", lambda x: getattr(family, method)(*rows[:count], *x), rows[count:], *expected)


@pytest.mark.parametrize("name", [name for name in DISTRIBUTIONS if hasattr(getattr(stats, name), "pdf")])
def test_a_quantile_undoes_the_distribution_function_to_second_order(name):
    family, x = getattr(stats, name), np.array([0.3, *DISTRIBUTIONS[name][1][0][1:], 0.5, 2.0])

    def f(x):
        return family.cdf(family.ppf(*x), *x[1:]) + family.sf(family.isf(*x), *x[1:])

    gradient, product = ad.gradient_and_hvp(f, "autograd", x, np.ones_like(x))
    assert_allclose(gradient, 2 * np.eye(len(x))[0], atol=1e-11)
    assert_allclose(product, 0, atol=1e-9)


@pytest.mark.parametrize("backend", ["jax", *EAGER])
def test_a_singular_normal_has_the_density_of_its_range(backend):
    def f(x):
        factor = x[:6].reshape(3, 2)
        return stats.multivariate_normal.logpdf(factor @ x[6:], cov=factor @ factor.T, allow_singular=True)

    def by_hand(x):
        factor = x[:6].reshape(3, 2)
        return -x[6:] @ x[6:] / 2 - np.log(np.linalg.det(factor.T @ factor)) / 2 - np.log(2 * np.pi)

    # The two eigenvalues that are kept are equal.
    x, dx = np.array([1.0, 0, 0, 0.6, 0, 0.8, 0.3, -0.7]), np.cos(np.arange(8.0))
    for got, expected in zip(along(backend, f, x, dx), along("autograd", by_hand, x, dx), strict=True):
        assert_allclose(got, expected, atol=1e-12)


def test_a_singular_normal_is_zero_off_its_range_and_needs_leave():
    def f(x, **options):
        return stats.multivariate_normal(cov=np.outer(x, x), **options).pdf([1.0, 0.0])

    assert ad.value_and_gradient(functools.partial(f, allow_singular=True), "autograd", np.ones(2))[0] == 0
    with pytest.raises(np.linalg.LinAlgError):
        ad.gradient(f, "autograd", np.ones(2))


@pytest.mark.parametrize("backend", ["jax", *EAGER])
def test_a_parameter_with_no_slope_may_be_an_argument_but_not_a_variable(backend):
    def f(x, orders):
        return sp.jv(orders, x).sum()

    orders = np.array([0.5, 2.0])
    second = ad.prepare(ad.second_derivative, f, backend, 1.0, orders)
    assert_allclose(second(3.0, orders + 1), sp.jvp(orders + 1, 3.0, 2).sum())
    with pytest.raises(ad.UntraceableError, match="jv"):
        ad.prepare(ad.gradient, lambda x: f(x[0], x[1]), backend, orders)(orders)


def test_each_turn_of_a_loop_is_the_same_operation_for_the_compiler():
    def f(x):
        return sp.yv(0, sp.yv(1, x) + 2)

    calls = [eqn.params for eqn in jax.make_jaxpr(ad.from_numpy(f))(1.0).eqns if "rule" in eqn.params]
    assert len(calls) == 2 and len({tuple(params.items()) for params in calls}) == 1


@pytest.mark.parametrize("name", ["jax", *EAGER[:-1]])
def test_a_frameworks_own_transforms_nest_and_batch(name):
    """By itself, torch gives zeros for forward mode over the forward mode of a custom function."""
    framework = importlib.import_module(name)
    xp, transforms = (jax.numpy, jax) if name == "jax" else (framework, framework.func)
    orders, points = np.array([0.5, 2.0]), np.array([1.0, 2.0, 7.0])
    f = ad.from_numpy(lambda x: sp.jv(orders, x))
    for inner in (transforms.jacfwd, transforms.jacrev):
        third = transforms.vmap(transforms.jacfwd(transforms.jacfwd(inner(f))))
        with jax.enable_x64(True):
            found = (quick_jit(third) if name == "jax" else third)(xp.asarray(points))
        assert_allclose(np.asarray(found), sp.jvp(orders, points[:, None], 3), rtol=1e-12)


@pytest.mark.parametrize("backend", ["jax", *EAGER])
@pytest.mark.parametrize("size", [1e200, 1.0, 1e-200])
def test_scipys_norm_neither_overflows_nor_underflows(backend, size, prepared):
    x = size * np.array([3.0, -4.0])
    for f in (scipy.linalg.norm, lambda x: math.dist(x, [0, 0])):
        y, gradient = value_and_gradient(f, backend, x, prepared, np.ones(2))
        assert_allclose([y / size, *gradient], [5, 0.6, -0.8])


@pytest.mark.parametrize("backend", ["jax", *EAGER])
@pytest.mark.parametrize(("f", "factor"), [(scipy.linalg.norm, 2 * np.eye(2)), (np.std, np.eye(2) - 0.5)])
def test_the_square_of_a_norm_is_smooth_at_zero(backend, f, factor):
    assert_allclose(ad.prepare(ad.hessian, lambda x: f(x) ** 2, backend, np.ones(2))(np.zeros(2)), factor)
