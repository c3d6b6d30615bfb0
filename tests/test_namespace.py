"""Portable code: values against NumPy's, and derivatives against differences of those."""

import re
import threading

import autograd
import autograd.numpy as anp
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import anydiff as ad

try:
    import torch
except ImportError:
    torch = None

needs_torch = pytest.mark.skipif(torch is None, reason="torch is not installed")
SUPPLIED = [pytest.param("torch", marks=needs_torch), "autograd"]  # JAX brings its own namespace.
EXACT = ["jax", *SUPPLIED]
RNG = np.random.default_rng(0)
C = RNG.uniform(0.5, 1.5, (3, 4))
M = RNG.normal(size=(4, 4))
ROWS = np.array([[2, 0, 0], [1, -1, 3], [0, 2, 1]])

# Each is an expression in `x`, of shape (3, 4), and in these views of it.
VIEWS = {
    "v": "x[0]",
    "t": "xp.stack([x, x * x])",
    "s": "x[:, :3] + 2 * xp.eye(3)",
    "h": "x @ xp.conj(x.mT) + xp.eye(3)",
}
ANALYTIC = """acos acosh asin asinh atan atanh cos cosh exp expm1 log log10 log1p log2 reciprocal sin sinh
    sqrt square tan tanh abs sign conj real imag negative positive angle exp2 arctan arcsin"""
TRANSFORMS = "fft ifft irfft hfft"
REAL_AND_COMPLEX = [
    *(f"xp.{name}(x{' + 1' if name == 'acosh' else ''})" for name in ANALYTIC.split()),
    *(f"xp.{name}(x[:, :1], v)" for name in ["add", "subtract", "multiply", "divide", "pow", "power"]),
    *(f"xp.{name}(t, axis=-1, keepdims=True)" for name in ["sum", "mean", "prod", "var", "std"]),
    *(f"xp.{name}(t, axis=(-1, 0))" for name in ["sum", "mean", "prod", "var", "std"]),
    *(f"xp.fft.{name}(x, n={n}, axis=0, norm='ortho')" for name in TRANSFORMS.split() for n in (2, 5)),
    *(f"xp.fft.{name}(x)" for name in f"{TRANSFORMS} fftn ifftn irfftn fft2 fftshift ifftshift".split()),
    *(f"xp.linalg.vector_norm(t, axis=(0, 2), ord={p})" for p in [1, 2, 3, "xp.inf", "-xp.inf"]),
    *(f"xp.linalg.matrix_norm(t, ord={p})" for p in ["'fro'", "'nuc'", 1, 2, -2, "xp.inf"]),
    "xp.fft.irfftn(t, s=(3, 4), axes=(0, 2), norm='forward')",
    "xp.multiply(C, x) + xp.pow(2.0, x) + xp.pow(x, 3) + xp.sqrt(2.0) + xp.exp(C) + xp.divide(1, x)",
    "xp.sum(x, axis=()) + xp.sum(x, 0) + xp.prod(x) + xp.mean(x) + xp.sum(x, keepdims=True)",
    "xp.prod(x - xp.where(C > 1.3, x, 0), axis=1)",
    "xp.var(x, axis=0, correction=1) + xp.std(x, ddof=1)",
    "xp.where(C > 1, v, x[:, :1]) + xp.where(xp.real(x) > 0.5, 1.0, x) + xp.where(C > 1, x[0, 0], 0)",
    "xp.where(C > 1, xp.real(v), 1j * x)",
    "xp.cumulative_sum(t, axis=-2, include_initial=True)",
    "xp.cumulative_prod(t, axis=-1, include_initial=True)",
    "xp.cumsum(x) + xp.cumprod(x)",
    "xp.diff(t, n=2, axis=-1, prepend=t[..., :1] ** 2, append=1.0)",
    "xp.asarray([x[0, 0], x[1, 1] ** 2, 1.5]) + xp.array([[x[0, 1], 2, 0.1], v[1:]])",
    "xp.astype(x, xp.complex128) + x.real + x.conj()",
    "xp.full((2, 4), x[0, 0]) * xp.full_like(v, x[1, 1]) + xp.ones(4) / 3 + xp.zeros_like(v)",
    "xp.linspace(x[0, 0], x[1, 1], 4, endpoint=False) + xp.linspace(0, 1, 4) + xp.arange(0.1, 0.45, 0.1)",
    "xp.stack(xp.meshgrid(v, x[:, 1]))",
    "xp.tril(t, k=1) + 2 * xp.triu(t)",
    "xp.concat([x, C, xp.real(x[:, :1])], axis=-1)",
    "xp.concatenate([x, v], axis=None)",
    "xp.stack([x, xp.real(x), C], axis=-1)",
    "xp.hstack([v, x[0, 0], 1.0]) + xp.append(v, x[1, :2])",
    "xp.vstack([x, v]) + xp.column_stack([x.T, v])",
    "xp.unstack(t, axis=-1)[1] + xp.split(t, 4, axis=2)[3][..., 0]",
    "xp.broadcast_to(x[:, :1], (2, 3, 4)) + xp.broadcast_arrays(v, t)[0]",
    "xp.squeeze(xp.expand_dims(x, axis=-1), axis=-1) + xp.atleast_2d(v)",
    "xp.flip(t, axis=(0, -1)) + xp.flip(t) * xp.roll(t, (1, -2), axis=(0, -1)) + xp.roll(t, 5)",
    "xp.permute_dims(t, (-1, 0, 1)) + xp.moveaxis(t, -1, 0) + xp.swapaxes(xp.transpose(t), 1, 2)",
    "xp.reshape(xp.matrix_transpose(x), (-1,)) + xp.ravel(x)",
    "xp.repeat(x, 2, axis=-1) + xp.tile(v, (3, 2)) + xp.repeat(x, np.array([1, 0, 3, 4]), axis=1)",
    "xp.take(x, ROWS[1], axis=-1) + xp.take_along_axis(x, ROWS, axis=1) + x[ROWS[0], ROWS[2]]",
    "xp.pad(x, 1, constant_values=2.0) + xp.pad(x, 1, mode='wrap')",
    "xp.diag(x, 1) + xp.diag(xp.diag(v), -1) + xp.diagonal(x) + xp.trace(x)",
    "xp.linalg.diagonal(t, offset=1) * xp.linalg.trace(t)[:, None]",
    "xp.matmul(t, M) + xp.matmul(x[:, 0], t)[:, None] + xp.linalg.matmul(s, x)",
    "xp.tensordot(t, x, axes=2) + xp.tensordot(t, x.T, axes=([-1, 1], [0, 1]))",
    "xp.vecdot(t, x[:, :1], axis=-2) + xp.vdot(x, x * x) + xp.inner(v, v)",
    "xp.dot(x, v) + xp.dot(xp.real(s), xp.dot(C, v)) + xp.dot(2.0, x[:, 0]) + xp.dot(x[:, 0], t)[0, :3]",
    "xp.outer(v, x[:, 0]) + xp.linalg.outer(v, C[:, 0])",
    "xp.kron(x, v)",
    "x[::-1] * x[..., None, 3:0:-2][:, 0, :1] + t[1, :, ::-1] * x[ROWS[0], ::-1] + t[..., 1:2:-1].sum()",
    "xp.linalg.cross(x, x[::-1, :1], axis=-2) + xp.cross(s, v[:3])[:, :1]",
    "xp.einsum('ii,...ij,ij->...j', s, t, x[:, :1]) + xp.einsum('ij,jk', x, M)[0]",
    "xp.linalg.solve(s, x) + xp.linalg.solve(xp.stack([s, h]), v[:3])[..., None] + xp.linalg.solve(M, v)",
    "xp.linalg.solve(xp.stack([s, h, s.T]), s)",
    "xp.linalg.inv(xp.stack([s, h]))",
    "xp.linalg.det(xp.stack([s, h])) + xp.linalg.det(M + xp.outer(v, v))",
    "xp.linalg.det(xp.vstack([x, v]))",
    "xp.linalg.slogdet(s).logabsdet * xp.linalg.slogdet(s).sign",
    "xp.linalg.cholesky(h) + 2 * xp.linalg.cholesky(xp.stack([h, h @ h]), upper=True)",
    "xp.linalg.eigvalsh(xp.stack([h, h @ h]))",
    "(e := xp.linalg.eigh(h)).eigenvectors * xp.log(e.eigenvalues) @ xp.conj(e.eigenvectors.mT)",
    "xp.linalg.svdvals(t)",
    "(e := xp.linalg.svd(t, full_matrices=False)).U * xp.sqrt(e.S[..., None, :]) @ e.Vh",
    "(e := xp.linalg.svd(x.T, full_matrices=False)).U @ e.Vh",
    "xp.concat(xp.linalg.qr(t.mT), axis=-2)",
    "xp.concat(xp.linalg.qr(x), axis=-1)",
    "xp.linalg.pinv(x) + xp.linalg.pinv(x.T).T",
    "xp.linalg.matrix_power(s, 5) + xp.linalg.matrix_power(s, -2) + xp.linalg.matrix_power(s, 0)",
    "xp.linalg.norm(x) + xp.linalg.norm(x, axis=1, keepdims=True) + xp.linalg.norm(x, 1)",
    "xp.linalg.norm(v, 3)",
    "xp.linalg.norm(xp.concat([v, v - v]))",
    "C * x + x / C - (C - x) + C**x + x @ M + (M @ x.T).T + np.float64(0.1) * x + (+x)",
]
REAL = [
    *(
        f"xp.{name}(x[:, :1] - 0.5, v)"
        for name in ["atan2", "hypot", "logaddexp", "maximum", "minimum", "remainder", "floor_divide", "fmod"]
    ),
    *(f"x * xp.{name}(5 * x)" for name in ["floor", "ceil", "round", "trunc", "cbrt", "sinc", "deg2rad"]),
    *(f"xp.{name}(t, axis=(-1, -3)) * xp.{name}(x, axis=0, keepdims=True).T" for name in ["max", "min"]),
    *(f"xp.fft.{name}(x, n=5, axis=0)" for name in ["rfft", "ihfft"]),
    "xp.fft.rfftn(t, s=(3, 4), axes=(0, 1))",
    "xp.fft.fftfreq(4, d=0.3) * v + xp.fft.rfftfreq(6)",
    "xp.max(xp.stack([v, v, v - 1]), axis=0) + xp.maximum(v, v) + xp.min(x)",
    "xp.maximum(x, 0.5) + xp.minimum(0, x - 0.5) + xp.copysign(x, C - 1) + xp.logaddexp(0, x)",
    "xp.clip(x, 0.3, 0.6) + xp.clip(v, min=x[:, :1]) + xp.clip(x, max=C - 0.5)",
    "xp.median(v)",
    "xp.sort(t, axis=-2) + 2 * xp.sort(x)",
    "xp.sinc(x / 50 - 0.005)",
    "xp.unique_counts(xp.concat([v, v])).values * xp.unique_inverse(v).inverse_indices",
    "x[xp.argmax(x, axis=0), xp.argsort(v)] * xp.count_nonzero(x > 0.5) * xp.searchsorted(xp.sort(v), 0.5)",
    "x[xp.nonzero(x > 0.5)] * xp.any(x > 0, axis=None) * xp.all(xp.isfinite(x))",
    "x * (xp.arange(4) / 3) + xp.sqrt(xp.arange(4)) + (x > 0.5) * 0.1",
    "x * xp.equal(x, x) * xp.logical_or(xp.less(x, 0.5), C > 1) + x // 0.3 + x % 0.3",
    "xp.arange(x[0, 0], x[0, 0] + 2.5) + xp.astype(5 * v[:3], xp.int64)",
]


def portable(expression):
    views = [f"{name} = {view}" for name, view in VIEWS.items() if re.search(rf"\b{name}\b", expression)]
    names = {"ad": ad, "np": np, "C": C, "M": M, "ROWS": ROWS}
    exec(f"def f(x): {'; '.join(['xp = ad.namespace(x)', *views])}; return {expression}", names)
    return names["f"]


def natively(op, f, backend, x, *args):
    """`op` at the framework's own array, so that `f` gets that framework's namespace."""
    if backend.name == "torch":
        return jax.tree.map(lambda t: t.numpy(force=True), op(f, backend, *map(torch.tensor, (x, *args))))
    found = []
    autograd.make_vjp(lambda x: found.append(op(f, backend, x, *args)) or x)(x)
    return jax.tree.map(autograd.tracer.getval, found[0])


def slope(g, step):
    """g'(0), to fourth order."""
    return (8 * (g(step) - g(-step)) - (g(2 * step) - g(-2 * step))) / (12 * step)


CASES = [(e, float) for e in REAL_AND_COMPLEX + REAL] + [(e, complex) for e in REAL_AND_COMPLEX]


def case(expression, kind):
    """The function, a point, two tangents and a cotangent."""
    rng = np.random.default_rng(1)

    def draw(shape, kind):
        return rng.normal(size=shape) + (1j * rng.normal(size=shape) if kind is complex else 0)

    f = portable(expression)
    x = rng.uniform(0.1, 0.9, (3, 4)) + (1j * rng.uniform(-0.9, 0.9, (3, 4)) if kind is complex else 0)
    dx, du, y = draw(x.shape, kind), draw(x.shape, kind), f(x)
    return f, x, dx, du, np.asarray(draw(y.shape, complex if np.iscomplexobj(y) else float))


@pytest.mark.parametrize("name", SUPPLIED)
@pytest.mark.parametrize(("expression", "kind"), CASES)
def test_function_matches_numpy_and_its_differences_in_both_modes_to_second_order(name, expression, kind):
    f, x, dx, du, dy = case(expression, kind)
    y, first = f(x), slope(lambda t: f(x + t * dx), 2e-5)
    second = slope(lambda s: slope(lambda t: f(x + t * dx + s * du), 2e-4), 2e-4)
    scale = 1 + np.max(np.abs(y)) + np.max(np.abs(first))

    for mode in ("forward", "reverse"):
        backend = ad.backend({"name": name, "mode": mode})
        if mode == "forward":
            value, got = natively(ad.value_and_pushforward, f, backend, x, dx)
            assert_allclose(got, first, rtol=0, atol=1e-8 * scale)
            got = natively(ad.pushforward, lambda x, b=backend: ad.pushforward(f, b, x, dx), backend, x, du)
            assert_allclose(got, second, rtol=1e-5, atol=1e-6 * scale)
        else:
            value, got = natively(ad.value_and_pullback, f, backend, x, dy)
            assert_allclose(np.vdot(got, dx).real, np.vdot(dy, first).real, rtol=0, atol=1e-7 * scale)
            got = natively(ad.pullback, lambda x, b=backend: ad.pullback(f, b, x, dy), backend, x, dx)
            assert_allclose(np.vdot(got, du).real, np.vdot(dy, second).real, rtol=1e-5, atol=1e-5 * scale)
        assert_allclose(value, y, rtol=0, atol=1e-12 * scale, strict=True)


OPTIONS = [
    "xp.sort(x, axis=0, descending=True, stable=True) + xp.sort(x, kind='heapsort') + xp.sort([v[1], v[0]])[0]",
    "xp.take_along_axis(x, xp.argsort(x, descending=True)) * xp.clip(x, 0.4) * xp.clip(x, a_min=0.3, a_max=v)",
    "xp.expand_dims(v) * xp.fft.fftfreq(4, d=v[0], dtype=x.dtype) + xp.fft.rfftfreq(6, dtype=xp.float32)",
    "xp.nextafter(x, 1.0) * xp.finfo(x).bits * xp.finfo(x[0, 0]).bits / xp.iinfo(xp.argsort(v)).bits",
    "xp.from_dlpack(x).to_device(x.device) + xp.asarray(x, device=x.device, copy=True) * xp.empty_like(x).ndim",
    "xp.unique_values(x) * xp.unique_all(x).values + xp.isin(v, x).sum() + xp.linalg.matrix_rank(x, rtol=0.1)",
    "xp.linalg.pinv(t, rtol=xp.asarray([0.0, 1e-12]))",
]


def check_through_the_front_end(name, expression, kind):
    f, x, dx, _, dy = case(expression, kind)
    y, first = f(x), slope(lambda t: f(x + t * dx), 2e-5)
    scale = 1 + np.max(np.abs(y)) + np.max(np.abs(first))
    value, got = ad.value_and_pullback(ad.from_numpy(f), name, x, dy)
    assert_allclose(value, y, rtol=0, atol=1e-12 * scale, strict=True)
    assert_allclose(np.vdot(got, dx).real, np.vdot(dy, first).real, rtol=0, atol=1e-7 * scale)


@pytest.mark.parametrize("name", SUPPLIED)
@pytest.mark.parametrize(("expression", "kind"), CASES)
def test_function_works_through_the_front_end(name, expression, kind):
    check_through_the_front_end(name, expression, kind)


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("expression", OPTIONS)
def test_the_standards_options_work_through_the_front_end(name, expression):
    check_through_the_front_end(name, expression, float)


@pytest.mark.parametrize(
    "expression",
    [
        e
        for e in REAL_AND_COMPLEX + REAL + OPTIONS[:3]
        if not re.search(r"unique|nonzero\(x > 0.5\)\]|arange\(x", e)
    ],
)
def test_function_is_traced_through_the_front_end_with_no_values(expression):
    """Running each on JAX would take minutes. The front end's table is, in a few large programs."""
    f, x, *_ = case(expression, float)
    with jax.enable_x64(True):
        traced = jax.eval_shape(ad.from_numpy(f), x)
    assert (traced.shape, traced.dtype) == (f(x).shape, f(x).dtype)


def test_the_namespace_of_a_numpy_value_has_the_standards_options_and_numpys_names():
    x = np.array([1.0, 2.0, 1.0, 3.0])
    xp = ad.namespace(x)
    assert_array_equal(xp.sort(x, descending=True), [3, 2, 1, 1])
    assert_array_equal(xp.argsort(x.reshape(2, 2), axis=None, descending=True), [3, 1, 0, 2])
    assert xp.concatenate is np.concatenate and xp.fft.fft is np.fft.fft and xp.linalg is np.linalg
    assert xp is ad.namespace({"a": 1.0}) and "median" in dir(xp)


STANDARD = {
    "": """e inf nan newaxis pi bool int8 int16 int32 int64 uint8 float32 float64 complex64 complex128
        arange asarray empty empty_like eye from_dlpack full full_like linspace meshgrid ones ones_like tril
        triu zeros zeros_like astype can_cast finfo iinfo isdtype result_type bitwise_and bitwise_left_shift
        bitwise_invert bitwise_or bitwise_right_shift bitwise_xor equal greater greater_equal isfinite isinf
        isnan less less_equal logical_and logical_not logical_or logical_xor nextafter not_equal signbit
        argmax argmin count_nonzero nonzero searchsorted unique_all unique_counts unique_inverse
        unique_values argsort all any __array_namespace_info__ __array_api_version__""",
    "linalg": "matrix_rank matrix_transpose tensordot vecdot",
}


def on_traced(name, use, x):
    """What `use(xp, x)` gives inside a function that the backend `name` differentiates."""
    seen = []

    def f(x):
        seen.append(use(ad.namespace(x), x))
        return x.sum()

    natively(ad.gradient, f, ad.backend(name), x)
    return seen[-1]


@pytest.mark.parametrize("name", SUPPLIED)
def test_the_rest_of_the_standard_is_present(name):
    xp = on_traced(name, lambda xp, x: xp, np.ones(2))
    for part, names in STANDARD.items():
        assert [n for n in names.split() if not hasattr(getattr(xp, part) if part else xp, n)] == []


@pytest.mark.parametrize("name", EXACT)
def test_descending_sort_is_stable(name):
    x = np.array([1.0, 2.0, 1.0, 3.0])
    assert on_traced(name, lambda xp, x: xp.argsort(x, descending=True).tolist(), x) == [3, 1, 0, 2]
    got = ad.jacobian(lambda x: ad.namespace(x).sort(x, descending=True), name, x)
    assert_array_equal(got, np.eye(4)[[3, 1, 0, 2]])


@pytest.mark.parametrize("name", SUPPLIED)
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_singular_matrix_has_its_cofactors_as_the_gradient_of_det(name, mode):
    def f(x):
        return ad.namespace(x).linalg.det(x)

    got = natively(ad.gradient, f, ad.backend({"name": name, "mode": mode}), np.diag([1.0, 2, 3, 0]))
    assert_allclose(got, np.diag([0, 0, 0, 6]), atol=1e-12)


@pytest.mark.parametrize("name", SUPPLIED)
@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda xp, x: xp.prod(x), [0.0, 0.0, 2.0], [[0, 2, 0], [2, 0, 0], [0, 0, 0]]),
        (lambda xp, x: xp.linalg.norm(x), [2.0, 0.0], [[0, 0], [0, 0.5]]),
        (lambda xp, x: xp.linalg.vector_norm(x), [2.0, 0.0], [[0, 0], [0, 0.5]]),
        (lambda xp, x: xp.sinc(x[0]), [0.0], [[-(np.pi**2) / 3]]),
        (lambda xp, x: xp.linalg.det(xp.diag(x)), [0.0, 0.0, 2.0], [[0, 2, 0], [2, 0, 0], [0, 0, 0]]),
        (lambda xp, x: xp.var(x), [1.0, 1.0], [[0.5, -0.5], [-0.5, 0.5]]),
    ],
)
def test_second_derivatives_are_right_at_zeros(name, f, x, expected):
    for run in (natively, lambda op, *args: op(*args)):
        got = run(ad.hessian, lambda x: f(ad.namespace(x), x), ad.backend(name), np.array(x))
        assert_allclose(got, expected, atol=1e-12)


@pytest.mark.parametrize("name", EXACT)
def test_a_determinant_of_rank_two_less_than_full_has_its_hessian(name):
    def f(x):
        return np.linalg.det(np.diag(x))

    x, expected = np.array([0.0, 2, 0, 3]), np.zeros((4, 4))
    expected[0, 2] = expected[2, 0] = 6
    assert_allclose(ad.prepare(ad.hessian, f, name, x + 1)(x), expected)


@needs_torch
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_new_tensors_take_the_precision_of_x(precision):
    dtype = getattr(torch, precision)
    xp = ad.namespace(torch.ones(1, dtype=dtype))
    made = [xp.zeros(2), xp.eye(2), xp.linspace(0, 1, 3), xp.asarray([0.1]), xp.full(2, 0.1), xp.sqrt(2)]
    made += [
        xp.arange(0.0, 1.0, 0.5),
        xp.fft.fftfreq(4),
        xp.where(xp.arange(2) > 0, 0.1, 1),
        xp.mean(xp.arange(3)),
    ]
    assert {t.dtype for t in made} == {dtype}
    assert xp.arange(3).dtype == xp.asarray([1]).dtype == torch.int64


@needs_torch
def test_new_tensors_take_the_device_of_x():
    xp = ad.namespace(torch.ones(1, device="meta"))
    made = [xp.ones(2), xp.linspace(0, 1, 3), xp.asarray([0.1]), xp.arange(3), xp.maximum(xp.ones(2), 0)]
    assert {t.device.type for t in made} == {"meta"}


@needs_torch
def test_the_torch_namespace_works_under_vmap():
    def f(x):
        xp = ad.namespace(x)
        return xp.sum(xp.maximum(xp.asarray([x[0] * x[1], 1.0]), 0) * xp.linspace(x[0], 1, 2))

    got = torch.func.vmap(torch.func.grad(f))(torch.tensor([[1.0, 2.0], [3.0, 4.0]]))
    assert_allclose(got, [[4, 1], [24, 9]])


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize(
    "method",
    [
        lambda x: x.transpose((-1, 0, 1)),
        lambda x: x.repeat(2, axis=-1),
        lambda x: x.max(axis=(-1, -2)),
        lambda x: (x * (C.ravel()[:8].reshape(2, 2, 2) > 1)).prod(axis=0),
        lambda x: x.cumprod(axis=1) + x.diagonal() + x.trace() + x.take([1, 1], axis=0),
        lambda x: x.astype(complex).imag + x.mT.copy().dot(x[0]) * x[0, 0, 0].item(),
    ],
)
def test_array_methods_have_right_derivatives_on_autograd(method, mode):
    x, dx = np.random.default_rng(2).normal(size=(2, 2, 2, 2))
    got = ad.jacobian(method, ad.Autograd(mode=mode), x)
    assert_allclose(np.tensordot(got, dx, 3), slope(lambda t: method(x + t * dx), 1e-4), atol=1e-9)


def test_autograd_by_itself_still_makes_object_arrays():
    def f(x):
        assert np.asarray(x).dtype == object
        return anp.sum(x**2)

    ad.gradient(anp.sum, "autograd", np.ones(2))
    assert_array_equal(autograd.grad(f)(np.ones(2)), [2, 2])


def test_a_function_that_autograd_cannot_follow_is_refused_by_name():
    with pytest.raises(ad.UntraceableError, match=r"`i0` at .*test_namespace"):
        autograd.grad(lambda x: ad.namespace(x).i0(x))(1.0)


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_numpy_constants_stand_on_either_side_of_an_operator(name, dtype, mode):
    # A matrix of its own: JAX remembers the precision at which it first saw an array.
    c, m = np.arange(1.0, 5.0)[::-1], M.copy()

    def f(x, counts):
        return m @ x + x @ m + c * x + (x + c) - c / (x * 0 + 2) + counts * x + ad.namespace(x).ones(4) * c

    x, counts = np.ones(4, dtype), np.arange(4)
    jacobian = ad.prepare(ad.jacobian, f, ad.backend({"name": name, "mode": mode}), x, counts)
    for k in (counts, 2 * counts):
        got = jacobian(x, k)
        assert got.dtype == dtype
        assert_allclose(got, M + M.T + np.diag(c + 1 + k), atol=20 * np.finfo(dtype).eps)


@needs_torch
def test_mixing_with_numpy_leaves_only_plain_tensors_behind():
    x, kept = torch.ones(4, dtype=torch.float64), []

    def f(x):
        kept.append(M @ x)
        return kept[-1].sum(), kept[-1] * 2

    gradient, aux = ad.gradient(f, "torch", x, has_aux=True)
    assert {type(t) for t in (x, gradient, aux, *kept)} == {torch.Tensor}


@needs_torch
def test_torch_writes_through_a_backward_slice():
    def f(x):
        y = ad.namespace(x).zeros(4)
        y[:0:-1] = x**2
        return y

    assert_array_equal(
        ad.jacobian(f, "torch", np.array([1.0, 2, 3])), [[0, 0, 0], [0, 0, 6], [0, 4, 0], [2, 0, 0]]
    )


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("size", [2, 10_000])
def test_writing_into_x_and_arguments_leaves_the_callers_arrays_alone(name, size):
    def f(x, c, k):
        x *= 3
        c += 1
        k += 1
        return (c * x**2).sum() * k[0]

    x, c, k = np.ones(size), np.ones(size), np.zeros(1, int)
    gradient = ad.prepare(ad.gradient, f, name, x, c, k)
    for got in (ad.gradient(f, name, x, c, k), gradient(x, c, k), gradient(x, c, k)):
        assert_array_equal(got, np.full(size, 36))
    assert (x == 1).all() and (c == 1).all() and k[0] == 0


@pytest.mark.parametrize("target", ["x", "c"])
@needs_torch
def test_a_write_through_data_leaves_the_callers_tensors_alone(target):
    def f(x, c):
        (x if target == "x" else c).data.mul_(2)
        return (c * x).sum()

    x, c = torch.ones(10_000), torch.ones(10_000)
    gradient = ad.prepare(ad.gradient, f, "torch", x, c)
    gradient(x, c), gradient(x, c)
    assert (x == 1).all() and (c == 1).all()


@needs_torch
def test_a_write_that_starts_on_a_later_call_is_safe_or_reported():
    def f(x, c):
        if x[0] < 0:
            x[0] = 0.0
        if x[1] < 0:
            c += 1
        return (x**2).sum() * c[0]

    small, large = torch.ones(2), torch.ones(10_000)
    for x, expected in ([-1.0, 1.0], [0, 2]), ([1.0, -1.0], [4, -4]):
        given = torch.tensor(x)
        assert ad.prepare(ad.gradient, f, "torch", torch.ones(2), small)(given, small).tolist() == expected
        assert given.tolist() == x and small.tolist() == [1, 1]
    gradient = ad.prepare(ad.gradient, f, "torch", torch.ones(2), large)
    with pytest.raises(ad.UnsupportedInputError, match="wrote into an array"):
        gradient(torch.tensor([1.0, -1.0]), large)


@pytest.mark.parametrize("name", EXACT)
def test_one_prepared_portable_function_serves_many_threads(name):
    gradient = ad.prepare(ad.gradient, lambda x: ((M @ x) ** 2).sum(), name, np.ones(4))
    results = {}

    def work(i):
        results[i] = [gradient(np.full(4, float(i))) for _ in range(20)]

    threads = [threading.Thread(target=work, args=(i,)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for i in range(4):
        assert_allclose(results[i], np.tile(2 * M.T @ M @ np.full(4, i), (20, 1)), atol=1e-12)


@pytest.mark.parametrize("name", SUPPLIED)
@pytest.mark.parametrize("index", [4, -5])
def test_take_along_axis_refuses_an_index_out_of_range(name, index):
    def f(x):
        return ad.namespace(x).take_along_axis(x, np.array([[index]]), axis=1)

    with pytest.raises((IndexError, RuntimeError), match="out of bounds"):
        ad.jacobian(f, name, C)


@pytest.mark.parametrize("shapes", [((1, 4), (3, 2)), ((3, 4), (1, 2))])
@needs_torch
def test_take_along_axis_broadcasts_on_torch(shapes):
    x, index = RNG.normal(size=shapes[0]), RNG.integers(-4, 4, shapes[1])
    found = ad.namespace(torch.ones(1)).take_along_axis(torch.tensor(x), index, axis=-1)
    assert_array_equal(found.numpy(), np.take_along_axis(x, index, axis=-1))
