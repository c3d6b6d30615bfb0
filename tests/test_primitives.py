"""A backend with only the primitives gets every other array function, with NumPy's values and their slopes."""

import pathlib
import re
import types

import autograd
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import anydiff as ad
from anydiff._namespace import complete
from anydiff.extend import PRIMITIVES, complete_namespace
from bare_framework import BOXES, FULL_XP, REAL_XP, Bare

RNG = np.random.default_rng(0)
ROWS = np.array([[2, 0, 0], [1, -1, 3], [0, 2, 1]])

# Each is an expression in `x`, of shape (3, 4), and in these views of it.
VIEWS = {
    "v": "x[0]",
    "t": "xp.stack([x, x * x])",
    "s": "x[:, :3]",
    "m": "xp.matmul(xp.matrix_transpose(x), x * x) - xp.eye(4, k=1, dtype=x.dtype)",
    "h": "xp.matmul(x, xp.conj(xp.matrix_transpose(x))) + xp.identity(3, dtype=x.dtype)",
    "k": "xp.astype(9 * xp.real(x), xp.int64)",
}
ANALYTIC = """acos asin asinh atan atanh cosh exp2 log10 log2 reciprocal sinh square tan tanh abs sign conj real
    imag negative positive angle sinc copy"""
REAL_AND_COMPLEX = [
    *(f"xp.{name}(2 * x - 1)" for name in ANALYTIC.split() if "log" not in name),
    "xp.log10(x), xp.log2(x), xp.acosh(x + 1), xp.asinh(9 * x - 5), xp.tanh(9 * x - 5), xp.sinc(x / 20)",
    *(
        f"xp.{name}(x[:, :1], v), xp.{name}(2, x)"
        for name in ["add", "subtract", "multiply", "divide", "pow"]
    ),
    *(f"xp.{name}(t, axis=(-1, 0), keepdims=True), xp.{name}(x)" for name in ["mean", "prod", "var", "std"]),
    "xp.var(x, axis=0, correction=1), xp.mean(x, axis=1, where=ROWS[:, :1] > -1), xp.prod(x[:0], axis=0)",
    "xp.cumulative_sum(t, axis=-2, include_initial=True), xp.cumulative_prod(v, include_initial=True)",
    "xp.cumsum(x), xp.cumprod(x, 1), xp.diff(t, n=2, prepend=t[..., :1] ** 2, append=1.0), xp.trace(x, 1)",
    "xp.full((2, 4), v), xp.full_like(v, x[1, 1]), xp.zeros_like(v), xp.ones_like(x), xp.array(v, ndmin=3)",
    "xp.linspace(v, 2, 3), xp.linspace(x[0, 0], v, 2, endpoint=False), *xp.meshgrid(v, x[:, 1], v[:2])",
    "xp.tril(t, k=1), xp.triu(t), xp.tril(v), xp.diag(x, 1), xp.diag(v, -1), xp.diagonal(t, 0, 0, -1)",
    "xp.hstack([v, x[0, 0], 1.0]), xp.vstack([x, v]), xp.column_stack([x, x[:, 0]]), xp.append(x, v)",
    "*xp.unstack(t, axis=-1), *xp.split(x, [1, 1, 3], axis=1), *xp.broadcast_arrays(v, t), xp.ravel(x)",
    "xp.squeeze(xp.expand_dims(x, axis=(0, -1)), axis=-1), xp.atleast_1d(v[0]), xp.atleast_2d(v)",
    "xp.flip(t, axis=(0, -1)), xp.roll(t, (1, -6), axis=(0, -1)), xp.roll(t, 5), xp.tile(v, (3, 2))",
    "xp.transpose(t), xp.moveaxis(t, (-1, 0), (0, 1)), xp.swapaxes(t, 0, -1), xp.concatenate([x, x])",
    "xp.repeat(x, 2), xp.repeat(x, [1, 0, 3], axis=0), xp.pad(x, 1, constant_values=2), xp.pad(x, 1, 'wrap')",
    "xp.take_along_axis(x, ROWS, axis=1), xp.take_along_axis(x[:1], ROWS, axis=-1)",
    "xp.tensordot(t, x), xp.tensordot(t, s, axes=([1], [0])), xp.kron(x, v), xp.outer(v, s), xp.vdot(x, x * x)",
    "xp.vecdot(t, x[:, :1], axis=-2), xp.inner(t, x), xp.dot(s, t), xp.dot(2.0, v), xp.cross(s, v[:3])",
    "xp.einsum('ii,...ij,ij->...j', s, t, x[:, :1]), xp.einsum(x, [1, 0], v, [0]), xp.einsum('ij->', x)",
    "xp.linalg.cross(x, x[:, :1], axis=-2), xp.linalg.diagonal(t, offset=1), xp.linalg.trace(t)",
    "xp.linalg.matmul(s, x), xp.linalg.outer(v, v), xp.linalg.tensordot(t, x), xp.linalg.vecdot(x, v)",
    "xp.linalg.solve(m, v), xp.linalg.solve(xp.stack([s, h]), x), xp.linalg.inv(xp.linalg.matrix_transpose(m))",
    "xp.linalg.det(xp.stack([s, h])), xp.linalg.det(s[:2, :2]), xp.linalg.det(s[:1, :1]), xp.linalg.det(m)",
    "xp.linalg.det(xp.kron(xp.stack([s, h]), s[:2, :2]) + xp.eye(6, dtype=x.dtype))",
    "*xp.linalg.slogdet(m), *xp.linalg.slogdet(xp.stack([s, h]))",
    "xp.linalg.cholesky(h), xp.linalg.cholesky(xp.stack([h, h + xp.triu(s, 1) / 9]), upper=True)",
    "*xp.linalg.qr(x), *xp.linalg.qr(xp.matrix_transpose(t)), *xp.linalg.qr(x[:, :2], mode='complete')",
    "*xp.linalg.qr(xp.triu(s))",
    "xp.linalg.matrix_power(s, 5), xp.linalg.matrix_power(h, -2), xp.linalg.matrix_power(s, 0)",
    "[xp.linalg.vector_norm(t, axis=(0, 2), ord=p) for p in (0, 1, 2, 3, xp.inf, -xp.inf)]",
    "[xp.linalg.matrix_norm(t, ord=p, keepdims=True) for p in ('fro', 1, -xp.inf)]",
    "xp.linalg.norm(t), xp.linalg.norm(x, 3, 1, True), xp.linalg.norm(t, 1, (2, 0), True)",
    "xp.round(x * 9), xp.round(x, 1), xp.nan_to_num(x), xp.isclose(x, v), xp.allclose(x, x), xp.isin(x, v)",
]
REAL = [
    *(
        f"xp.{name}(x[:, :1] - 0.5, v - 0.4)"
        for name in """hypot logaddexp logaddexp2 maximum minimum fmax fmin floor_divide fmod copysign equal
        not_equal less less_equal greater greater_equal logical_and logical_or logical_xor""".split()  # noqa: SIM905
    ),
    "[f(5 * x - 2) for f in (xp.ceil, xp.trunc, xp.cbrt, xp.deg2rad, xp.rad2deg, xp.signbit, xp.logical_not)]",
    "[f(k, k[0]) for f in (xp.bitwise_and, xp.bitwise_or, xp.bitwise_xor, xp.floor_divide, xp.maximum)]",
    "xp.bitwise_invert(k), xp.bitwise_left_shift(k, 1), xp.bitwise_right_shift(k, 1), xp.cumsum(x > 0.5)",
    *(f"xp.{n}(t, axis=(-1, 0)), xp.{n}(k), xp.{n}(x, axis=0, keepdims=True)" for n in ["max", "min"]),
    *(f"xp.{n}(t, axis=1), xp.{n}(k), xp.{n}(k, keepdims=True)" for n in ["argmax", "argmin"]),
    "xp.all(k > 1, axis=0), xp.any(x > 0.8, axis=1), xp.count_nonzero(k - 3), xp.clip(x, 0.3, v + 0.3)",
    "xp.sort(t, axis=-2), xp.argsort(k, stable=True), xp.searchsorted(xp.sort(k[0]), k, side='right')",
    "xp.zeros(2), xp.ones((1, 2), dtype=xp.bool), xp.arange(3), xp.arange(0.5, 2), xp.linspace(0, 1, 3), xp.e",
    "xp.shape(xp.empty((2, 1))), xp.ndim(xp.empty_like(t)), xp.size(t), xp.broadcast_shapes((2, 1), (3,))",
    "xp.can_cast(xp.float32, x.dtype), xp.isdtype(k.dtype, ('integral', xp.bool)), xp.from_dlpack(ROWS)",
    "xp.result_type(xp.float32, x, 1) == xp.float64, xp.finfo(x.dtype).eps, xp.iinfo(k.dtype).bits",
]
NEED_MORE = [
    *(
        f"xp.fft.{name}(x, n=5, axis=0, norm='ortho'), xp.fft.{name}(x)"
        for name in ["fft", "ifft", "irfft", "hfft"]
    ),
    *(
        f"xp.fft.{name}(xp.real(x), n=2, norm='forward'), xp.fft.{name}(xp.real(s))"
        for name in ["rfft", "ihfft"]
    ),
    "[f(t, s=(3, -1), axes=(0, 2)) for f in (xp.fft.fftn, xp.fft.ifftn, xp.fft.irfftn)], xp.fft.rfftn(xp.real(t))",
    "xp.fft.fft2(t), xp.fft.ifft2(t), xp.fft.irfft2(t), xp.fft.rfft2(xp.real(t))",
    "xp.fft.fftshift(x), xp.fft.ifftshift(x, axes=0), xp.fft.fftfreq(4, d=0.3), xp.fft.rfftfreq(5)",
    "xp.linalg.eigvalsh(h), xp.linalg.svdvals(t), xp.linalg.pinv(x), xp.linalg.matrix_rank(xp.outer(v, v))",
    "[xp.linalg.matrix_norm(t, ord=p) for p in ('nuc', 2, -2)]",
]


def leaves(value):
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, (tuple, list)) else [value]


def evaluate(expression, xp, x):
    code = compile(f"[{expression}]", "<case>", "eval")
    names = {"x": x, "xp": xp, "ROWS": ROWS}
    names |= {
        name: eval(view, names) for name, view in VIEWS.items() if re.search(rf"\b{name}\b", expression)
    }
    return [a.value if type(a) is Bare else np.asarray(a) for a in leaves(eval(code, names))]


def as_vector(arrays):
    parts = [part(a) for a in arrays for part in (BOXES.real, BOXES.imag)]
    return BOXES.concat([BOXES.astype(part, float) for part in parts], axis=None)


def slope(g, step):
    """g'(0), to fourth order."""
    return (8 * (g(step) - g(-step)) - (g(2 * step) - g(-2 * step))) / (12 * step)


@pytest.mark.parametrize(
    ("expression", "kind"),
    [(e, float) for e in REAL_AND_COMPLEX + REAL] + [(e, complex) for e in REAL_AND_COMPLEX + NEED_MORE],
)
def test_a_derived_function_has_numpys_value_and_its_first_two_derivatives(expression, kind):
    rng = np.random.default_rng(1)
    xp, unit = (REAL_XP, 0) if kind is float else (FULL_XP, 1j)
    x, dx = (rng.uniform(0.1, 0.9, (3, 4)) + unit * rng.uniform(-0.9, 0.9, (3, 4)) for _ in range(2))
    for got, expected in zip(evaluate(expression, xp, Bare(x)), evaluate(expression, np, x), strict=True):
        assert_allclose(got, expected, rtol=1e-12, atol=1e-13, strict=True)

    def plain(t):
        return as_vector(evaluate(expression, np, x + t * dx)) @ weights

    def derived(t):
        return as_vector(evaluate(expression, xp, Bare(x + t * dx))) @ weights

    weights = rng.normal(size=as_vector(evaluate(expression, np, x)).size)
    first, second = autograd.make_jvp(autograd.grad(lambda t: derived(t) + t**2))(0.0)(1.0)
    assert_allclose(first, slope(plain, 2e-5), rtol=1e-7, atol=1e-8)
    assert_allclose(
        second - 2, slope(lambda s: slope(lambda t: plain(s + t), 2e-4), 2e-4), rtol=1e-5, atol=1e-5
    )


@pytest.mark.parametrize("box", [np.s_[1:3:1, 0:4:1], np.s_[0:3:2, 1:2:1], np.s_[0:3:1, 0:4:3]])
def test_update_writes_to_a_box_of_a_copy(box):
    x = np.arange(12.0).reshape(3, 4)
    expected = x.copy()
    expected[box] = -x[box] - 1
    xp = REAL_XP
    assert_array_equal(xp.update(Bare(x), box, Bare(expected[box])).value, expected, strict=True)


def test_every_derived_function_is_tried():
    text = pathlib.Path(__file__).read_text()
    names = [f"xp.{name}" for name in complete.MAIN]
    names += [f"xp.{part}.{name}" for part, functions in complete.EXTENSIONS.items() for name in functions]
    cases = " ".join([text, *REAL_AND_COMPLEX, *REAL, *NEED_MORE])
    assert [name for name in names if not re.search(rf"{name}\b", cases)] == []


@pytest.mark.parametrize(
    ("f", "x", "gradient", "hessian"),
    [
        (lambda xp, x: xp.prod(x), [0, 0, 2], [0, 0, 0], [[0, 2, 0], [2, 0, 0], [0, 0, 0]]),
        (lambda xp, x: xp.cumprod(x)[-1], [0, 3], [3, 0], [[0, 1], [1, 0]]),
        (lambda xp, x: xp.sinc(x[0]), [0], [0], [[-(np.pi**2) / 3]]),
        (lambda xp, x: xp.var(x), [1, 1], [0, 0], [[0.5, -0.5], [-0.5, 0.5]]),
        (lambda xp, x: xp.linalg.vector_norm(x), [2, 0], [1, 0], [[0, 0], [0, 0.5]]),
        (lambda xp, x: xp.hypot(x[0], x[1]), [2, 0], [1, 0], [[0, 0], [0, 0.5]]),
        (lambda xp, x: xp.logaddexp(x[0], x[1]), [1, 1], [0.5, 0.5], [[0.25, -0.25], [-0.25, 0.25]]),
        (lambda xp, x: xp.tanh(x[0]) + xp.asinh(x[0]) + xp.fmod(x[0], 2), [0], [3], [[0]]),
        (lambda xp, x: xp.abs(x[0]) + xp.linalg.norm(x) + xp.hypot(x[0], x[0]), [0], [0], [[0]]),
        (lambda xp, x: xp.max(x), [2, 2, 1, 2], [1 / 3, 1 / 3, 0, 1 / 3], np.zeros((4, 4))),
        (lambda xp, x: xp.minimum(x[0], x[1]) + xp.maximum(x[0], 1), [1, 1], [1, 0.5], np.zeros((2, 2))),
    ],
)
def test_derivatives_are_right_at_zeros_and_ties(f, x, gradient, hessian):
    def g(x):
        return f(REAL_XP, Bare(x)).value + np.sum(x * x)

    x = np.array(x, float)
    assert_allclose(autograd.grad(g)(x) - 2 * x, gradient, atol=1e-14)
    assert_allclose(autograd.hessian(g)(x) - 2 * np.eye(len(x)), hessian, atol=1e-14)


@pytest.mark.parametrize("rank", [0, 1, 2, 3, 4])
def test_a_determinant_has_its_first_three_derivatives_at_any_rank(rank):
    a = RNG.integers(-3, 4, (5, rank)) @ RNG.integers(-3, 4, (rank, 5))
    b = RNG.integers(-3, 4, (5, 5))
    # Along a line it is a polynomial with whole coefficients.
    points = np.arange(-2.0, 4)
    coefficients = np.rint(np.polyfit(points, [np.linalg.det(a + t * b) for t in points], 5))[::-1]

    def f(t):
        return REAL_XP.linalg.det(Bare(a + t * b)).value

    for order in (1, 2, 3):
        f = autograd.deriv(f) if order == 2 else autograd.grad(f)
        assert_allclose(f(0.0), np.prod(range(1, order + 1)) * coefficients[order], atol=1e-8)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "expression",
    [
        "[f(x) for f in (xp.isnan, xp.isinf, xp.isfinite, xp.sign, xp.abs, xp.round, xp.ceil, xp.nan_to_num)]",
        "[f(x) for f in (xp.tanh, xp.asinh, xp.acosh, xp.atan, xp.sinh, xp.cbrt, xp.trunc)], xp.signbit(x[1:])",
        "[f(x[:, None], x) for f in (xp.maximum, xp.fmin, xp.hypot, xp.logaddexp, xp.isclose)]",
        "xp.floor_divide(x[:, None], x[3:]), xp.floor_divide(1.0, 0.1)",
        "xp.max(x), xp.max(x[1:]), xp.min(x[1:]), xp.argmax(x), xp.argsort(x, stable=True), xp.sort(x)",
        "xp.searchsorted(xp.sort(x), x), xp.searchsorted(xp.sort(x), x, side='right')",
    ],
)
def test_extreme_values_give_what_they_give_in_numpy(expression):
    x = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, 1.5, -2.5, 1e-200, 1e200])
    for got, expected in zip(
        evaluate(expression, REAL_XP, Bare(x)), evaluate(expression, np, x), strict=True
    ):
        assert_allclose(got, expected, rtol=1e-13, strict=True)


def test_a_descending_sort_is_stable():
    assert_array_equal(REAL_XP.argsort(Bare(np.array([1.0, 2, 1, 3])), descending=True).value, [3, 1, 0, 2])


@pytest.mark.parametrize(
    "key",
    [
        np.s_[ROWS[0],],
        np.s_[::-1, ROWS[:2, :1], ROWS[1]],
        np.s_[ROWS[0], None, :, 1],
        np.s_[:, ROWS[0], ..., ROWS[1]],
        np.s_[None, ..., ROWS],
        np.s_[np.eye(3, dtype=bool), ROWS[1]],
    ],
)
def test_indexing_by_arrays_is_numpys(key):
    xp, x = REAL_XP, RNG.normal(size=(3, 3, 4))
    assert_array_equal(xp.getitem(Bare(x), key).value, x[key], strict=True)
    with pytest.raises(IndexError):
        xp.getitem(Bare(x), (0, np.array([3])))


@pytest.mark.parametrize("given", [np.asarray, Bare], ids=["known", "unknown"])
@pytest.mark.parametrize("count", [0, 2, 30])
def test_scatter_add_sums_the_rows_at_each_position(given, count):
    xp, positions, values = REAL_XP, RNG.choice([0, 2, 2, 2, 5], count), RNG.normal(size=(count, 2))
    expected = np.zeros((7, 2))
    np.add.at(expected, positions, values)
    assert_allclose(xp.scatter_add(7, given(positions), Bare(values)).value, expected)


def test_a_backends_own_function_is_taken_as_it_is_and_others_derive_from_it():
    own = {name: getattr(np, name) for name in [*PRIMITIVES, "tanh", "unique_all"]}
    xp = complete_namespace(types.SimpleNamespace(**own, linalg=types.SimpleNamespace(eig=np.linalg.eig)))
    assert xp.tanh is np.tanh and xp.linalg.eig is np.linalg.eig and xp.var is vars(xp)["var"]
    assert complete_namespace(xp) is xp and xp.derived.tanh is not np.tanh
    assert_allclose(xp.linalg.eigvals(np.diag([2.0, 3.0])), [2, 3])
    assert_array_equal(xp.unique_values([3, 1, 3]), [1, 3])
    assert_array_equal(xp.unique_counts([3, 1, 3]).counts, [1, 2])
    assert_array_equal(xp.unique_inverse([3, 1, 3]).inverse_indices, [1, 0, 1])


def test_what_cannot_be_derived_is_named():
    with pytest.raises(AttributeError, match="no `svd`"):
        REAL_XP.linalg.pinv(Bare(np.eye(2)))


def test_the_manual_lists_the_primitives():
    page = (pathlib.Path(__file__).parents[1] / "docs" / "writing-a-backend.md").read_text()
    assert sorted(
        re.findall(r"`(\w+)`", page.partition("| | Primitives |")[2].partition("\n\n")[0])
    ) == sorted(PRIMITIVES)


def test_plain_numpy_with_loops_and_writes_runs_on_the_primitives():
    def f(x):
        y = np.zeros(3)
        for i in range(3):
            y[i] = np.max(x[i:]) * np.interp(x[i], [0.0, 1.0, 2.0], x[::-1][:3])
        np.add.at(y, [0, 0, 2], np.sort(x)[1:])
        np.add.at(y, np.argsort(x[:3]), x[1:] ** 2)
        return np.linalg.solve(np.eye(3) + np.outer(y, x[:3]), y) @ np.tanh(y)

    x = np.array([0.3, 1.2, 0.7, 0.5])
    value, gradient = autograd.value_and_grad(lambda x: ad.from_numpy(f)(Bare(x)).value)(x)
    assert_allclose(value, f(x))
    assert_allclose(gradient, [slope(lambda t, e=e: f(x + t * e), 1e-4) for e in np.eye(4)], rtol=1e-9)
