"""MLX and TensorFlow, which only the tox environment `frameworks` has.

On the CPU, MLX runs a C++ compiler for each new kernel, so few of these tests compile on it.
"""

import functools
import math
import operator
import pickle
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import mlx.core as mx
import mlx.nn
import numpy as np
import pytest
import scipy.special
import tensorflow as tf
from numpy.testing import assert_allclose

import anydiff as ad
from anydiff.testing import check_backend, scenarios

X, W = np.array([0.5, 1.25, 2.0]), np.array([1.5, 0.25, -0.75])


def taped(f):
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = f(x)
        return tape.gradient(y, x)

    return gradient


class Kit(NamedTuple):
    """A backend, with the framework's own ways of doing things."""

    backend: ad.Backend
    array: Callable
    sin: Callable
    sum: Callable
    grad: Callable


MLX = Kit(ad.MLX(), lambda a: mx.array(a, dtype=getattr(mx, a.dtype.name)), mx.sin, mx.sum, mx.grad)
TENSORFLOW = Kit(ad.TensorFlow(), tf.constant, tf.sin, tf.reduce_sum, taped)
both = pytest.mark.parametrize("kit", [MLX, TENSORFLOW], ids=["mlx", "tensorflow"])


def close(actual, expected, tolerance=1e-12):
    assert_allclose(np.asarray(actual), expected, rtol=tolerance, atol=tolerance)


def opaque(x):
    return np.frombuffer(np.asarray(x, float).tobytes()).copy()


def cube_rule():
    cube = ad.custom_rule(lambda x, c=1.0: opaque(x) ** 3 * np.asarray(c))
    cube.def_pullback(lambda x, y, dy, c=1.0: 3 * y / x * dy)
    return cube


@pytest.mark.parametrize("backend", [ad.MLX(compile=False), ad.TensorFlow()], ids=str)
def test_it_conforms_and_lacks_nothing_but_complex128(backend):
    refused = [row.exception for row in check_backend(backend).rows if row.exception]
    assert all(backend.name == "mlx" and "complex128" in str(error) for error in refused)


@both
def test_its_forward_mode_conforms_and_hosts(kit):
    backend = type(kit.backend)(mode="forward", compile=False)
    check_backend(backend, scenarios()[:-1:3])
    root = ad.implicit(lambda p: np.sqrt(opaque(p)), lambda y, p: y * y - p)
    close(ad.hvp(lambda x: np.sum(root(x) * x), backend, X[:2], W[:2]), 0.75 * W[:2] / np.sqrt(X[:2]))


def test_without_its_watch_tensorflow_fails_check_backend(monkeypatch):
    monkeypatch.setattr(ad.TensorFlow.load_framework(), "leaks", False)
    monkeypatch.setattr("anydiff.testing._scenarios.scenarios", list)
    with pytest.raises(AssertionError, match=r"cut by `float`  +FAILED(?s:.*)Framework\.leaks"):
        check_backend(ad.TensorFlow(compile=False))


def test_naming_them_imports_neither():
    code = (
        "import sys, anydiff as ad; ad.MLX(), ad.TensorFlow(), ad.available_backends(); print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()
    assert "anydiff_mlx" in modules and not {"mlx.core", "tensorflow"} & set(modules)


@both
def test_it_has_a_spec_and_a_pickle_and_is_not_used_unasked(kit):
    backend = type(kit.backend)(mode="reverse")
    assert ad.backend(backend.to_dict()) == pickle.loads(pickle.dumps(backend)) == backend
    assert kit.backend in ad.available_backends() and not backend.by_default


@both
def test_it_changes_nothing_in_the_framework(kit):
    def behaviour():
        return type(W * kit.array(X)), hasattr(kit.array(X), "ravel"), mx.array(X).dtype

    before = (np.ndarray if kit is MLX else type(tf.constant(X))), False, mx.float32
    inside = []
    ad.gradient(lambda x: (inside.append(hasattr(x, "ravel")), kit.sum(W * x))[1], kit.backend, kit.array(X))
    assert behaviour() == before and not any(inside)


@pytest.mark.parametrize(
    ("kit", "dtype"), [(MLX, "float32"), (TENSORFLOW, "float32"), (TENSORFLOW, "float64")]
)
def test_native_code_compiles_once_and_keeps_its_arrays(kit, dtype):
    runs = []

    def f(x, scale):
        runs.append(type(x))
        return scale * kit.sum(kit.sin(x))

    x = kit.array(X.astype(dtype))
    gradient = ad.prepare(ad.gradient, f, kit.backend, x, 1.0)
    count, result = len(runs), gradient(2 * x, 3.0)
    assert len(runs) == count and "not compiled" not in repr(gradient)
    assert (type(result), result.dtype) == (type(x), x.dtype)
    close(result, 3 * np.cos(2 * X), 1e-6 if dtype == "float32" else 1e-12)


@both
def test_prepared_numpy_code_compiles_with_its_loop_and_its_branch(kit):
    def f(p, data):
        total = 0.0
        for datum in data:
            total = p[0] * total + datum if p[1] > 0 else total - datum
        return total

    data = np.arange(1.0, 7.0)
    gradient = ad.prepare(ad.gradient, f, kit.backend, np.array([0.25, -1.0]), data)
    result = gradient(np.array([0.5, 1.0]), data)
    assert type(result) is np.ndarray and "not compiled" not in repr(gradient)
    close(result, [np.polyval(np.polyder(data), 0.5), 0])


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_loop_on_tensorflow_has_jacobians_and_hessians(mode):
    def powers(t):
        out, value = np.zeros(40), 1.0
        for i in range(40):
            value = value * t
            out[i] = value
        return out

    k, backend = np.arange(1, 41), ad.TensorFlow(mode=mode)
    close(ad.prepare(ad.jacobian, powers, backend, 0.5)(0.9), k * 0.9 ** (k - 1))
    second = ad.prepare(ad.hessian, lambda t: powers(t).sum(), backend, 0.5)
    close(second(0.9), np.sum(k * (k - 1) * 0.9 ** (k - 2.0)))
    assert "not compiled" not in repr(second)


def test_a_long_loop_runs_uncompiled_on_mlx():
    def f(t):
        for _ in range(1500):
            t = t * 1.001 + 0.5
        return t

    with pytest.warns(ad.PerformanceWarning, match="MLX has no loops"):
        close(ad.prepare(ad.derivative, f, ad.MLX(), 1.0)(2.0), 1.001**1500)


@both
@pytest.mark.parametrize(
    "f",
    [
        lambda kit, x: kit.sum(W * np.sin(x)),
        lambda kit, x: np.dot(W, np.array(kit.sin(x))),
        lambda kit, x: sum(float(w) * math.sin(x[i]) for i, w in enumerate(W)),
        lambda kit, x: sum(w * float(kit.sin(x)[i]) for i, w in enumerate(W)),
        lambda kit, x: sum([np.float64(0), kit.sum(operator.mul(W, kit.sin(x)))]),
        lambda kit, x: kit.sum(W * kit.sin(x)) if x[0] < 1 else x[0],
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_values_that_go_through_numpy_keep_their_derivative(kit, f, dtype):
    for x in (X.astype(dtype), kit.array(X.astype(dtype))):
        result = ad.gradient(lambda x: f(kit, x), kit.backend, x)
        close(result, W * np.cos(X), 1e-6 if dtype == "float32" else 1e-12)


@both
def test_a_value_that_goes_where_nothing_can_follow_is_refused(kit):
    with pytest.raises(ad.UntraceableError):
        ad.gradient(lambda x: x[0] * opaque(x)[1], kit.backend, kit.array(X))


@pytest.mark.parametrize(
    "cut", [lambda x: tf.numpy_function(np.sin, [x], x.dtype), lambda x: tf.constant(tf.sin(x).numpy())]
)
def test_tensorflows_own_exits_are_followed_or_refused(cut):
    try:
        close(ad.gradient(lambda x: tf.reduce_sum(cut(x) + x), "tensorflow", tf.constant(X)), np.cos(X) + 1)
    except ad.UntraceableError as error:
        assert "numpy_function" in str(error)


def test_a_custom_gradient_in_numpy_is_not_lost_in_forward_mode():
    @tf.custom_gradient
    def double(x):
        return 2 * x, lambda dy: tf.numpy_function(lambda dy: 2 * dy, [dy], dy.dtype)

    backend, x = ad.TensorFlow(check_cuts=False), tf.constant(X)
    for push in (functools.partial, ad.prepare):
        close(push(ad.pushforward, lambda x: double(x) + x, backend)(x, tf.constant(W)), 3 * W)


@both
def test_another_thread_is_refused(kit):
    with ThreadPoolExecutor(1) as pool, pytest.raises(ad.UntraceableError, match="another thread"):
        ad.gradient(lambda x: x[0] + sum(pool.map(np.sin, x)), kit.backend, X)


@pytest.mark.parametrize(("kit", "other"), [(MLX, TENSORFLOW), (TENSORFLOW, MLX)], ids=["mlx", "tensorflow"])
def test_another_frameworks_function_is_refused_and_auto_takes_that_framework(kit, other):
    def f(x):
        return x[0] + float(other.sum(other.sin(x)))

    with pytest.raises(ad.UntraceableError):
        ad.gradient(f, kit.backend, X)
    close(ad.gradient(f, ad.Auto(), X), np.cos(X) + np.array([1, 0, 0]))


@both
def test_a_sparse_jacobian(kit):
    x, backend = np.arange(1.0, 21.0), ad.Sparse(type(kit.backend)(compile=False))
    jacobian = ad.prepare(ad.jacobian, lambda x: x[1:] * x[:-1], backend, x)(2 * x)
    close(jacobian.toarray(), 2 * (np.diag(x[1:], 0) @ np.eye(19, 20) + np.diag(x[:-1]) @ np.eye(19, 20, 1)))


@both
def test_it_hosts_wrappers_under_its_own_transformations(kit):
    x, ones, cube = kit.array(X), kit.array(np.ones(3)), cube_rule()
    black_box = ad.DifferentiateWith(lambda x: opaque(x) ** 3, ad.FiniteDiff())
    for g, tolerance in ((cube, 1e-12), (lambda x: cube(x, ones * ones), 1e-12), (black_box, 1e-5)):
        gradient = kit.grad(lambda x, g=g: kit.sum(g(x) * x))
        close(gradient(x), 4 * X**3, tolerance)
        close(kit.grad(lambda x, gradient=gradient: kit.sum(gradient(x)))(x), 12 * X**2, tolerance)


@both
def test_a_wrapper_may_take_a_gradient_of_the_frameworks_own(kit):
    slope, cube = kit.grad(lambda x: kit.sum(x * x)), cube_rule()
    close(kit.grad(lambda x: kit.sum(cube(slope(x))))(kit.array(X)), 24 * X**2)


@both
def test_an_unused_output_cannot_spoil_the_derivative(kit):
    pair = ad.DifferentiateWith(lambda x: (x * x, np.sqrt(x - X)), kit.backend)
    close(kit.grad(lambda x: kit.sum(pair(x)[0]))(kit.array(X)), 2 * X)


@pytest.mark.parametrize(("host", "inner"), [(MLX, TENSORFLOW), (TENSORFLOW, MLX)], ids=["mlx", "tensorflow"])
def test_each_hosts_the_other(host, inner):
    g = ad.DifferentiateWith(lambda x: inner.sin(x) * x, inner.backend)
    close(host.grad(lambda x: host.sum(g(x)))(host.array(X)), np.sin(X) + X * np.cos(X))
    hessian = ad.hessian(lambda x: host.sum(g(x)), host.backend, host.array(X))
    close(hessian, np.diag(2 * np.cos(X) - X * np.sin(X)))


@both
def test_its_functions_run_at_the_precision_of_numpy_values(kit):
    g = ad.DifferentiateWith(lambda x: kit.sin(x) * x, kit.backend)
    close(g(X), np.sin(X) * X)
    close(ad.hessian(lambda x: np.sum(g(x)), kit.backend, X), np.diag(2 * np.cos(X) - X * np.sin(X)))


@both
def test_a_wrapper_that_closes_over_a_traced_value_is_refused(kit):
    def f(x):
        return kit.sum(ad.DifferentiateWith(lambda z: kit.sin(z) * x, kit.backend)(x))

    with pytest.raises(ad.UntraceableError, match="closure"):
        kit.grad(f)(kit.array(X))


@both
def test_operators_nest_with_closures_and_branches(kit):
    def f(x):
        square = x * x
        slope = ad.gradient(lambda z: kit.sum(z * z * square), kit.backend, x)
        total = kit.sum(slope + square)
        return total if total > 0 else -total

    close(ad.gradient(f, kit.backend, kit.array(X)), 6 * X**2 + 2 * X)
    inner = kit.grad(lambda x: kit.sum(ad.gradient(lambda z: kit.sum(z**3), kit.backend, x)))
    close(inner(kit.array(X)), 6 * X)


@both
def test_special_functions_and_linear_algebra(kit):
    def f(x):
        return np.sum(scipy.special.gammaln(x)) + np.linalg.solve(np.diag(x), W).sum()

    close(ad.hessian(f, kit.backend, X), np.diag(scipy.special.polygamma(1, X) + 2 * W / X**3), 1e-10)


def test_a_graph_calls_a_wrapper_back_and_passes_on_its_exception():
    def checked(x):
        if x[0] < 0:
            raise KeyError("negative")
        return opaque(x) ** 3

    g = ad.DifferentiateWith(checked, ad.FiniteDiff(), output_like=X)
    close(taped(tf.function(lambda x: tf.reduce_sum(g(x))))(tf.constant(X)), 3 * X**2, 1e-8)
    gradient = ad.prepare(ad.gradient, lambda x: tf.reduce_sum(g(x)), ad.TensorFlow(compile=True), X)
    close(gradient(2 * X), 12 * X**2, 1e-8)
    with pytest.raises(KeyError, match="negative"):
        gradient(-X)


def test_a_variable_is_a_point_and_can_be_trained_through_a_wrapper():
    variable = tf.Variable(X)
    close(ad.gradient(lambda x: tf.reduce_sum(x * x), "tensorflow", variable), 2 * X)
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(cube_rule()(variable))
    close(tape.gradient(loss, variable), 3 * X**2)


def test_a_keras_layer_and_an_mlx_module_run_inside_f():
    x = X[None].astype("float32")
    dense, linear = tf.keras.layers.Dense(1), mlx.nn.Linear(3, 1)
    close(ad.gradient(lambda x: dense(x)[0, 0], "tensorflow", tf.constant(x))[0], dense.kernel[:, 0], 1e-6)
    close(ad.gradient(lambda x: linear(x)[0, 0], "mlx", mx.array(x)), linear.weight, 1e-6)


def test_a_write_inside_f_leaves_the_callers_mlx_arrays_alone():
    def f(x, c):
        x[0], c[1] = 5.0, 2.0
        return mx.sum(x * c)

    x, c = MLX.array(X), MLX.array(W)
    close(ad.gradient(f, "mlx", x, c), [0, 2, W[2]])
    close([x, c], [X, W])


def test_complex64_on_mlx():
    z, w = mx.array(0.5 + 0.75j), mx.array(1.5 - 0.25j)
    close(ad.pullback(lambda z: z * z, "mlx", z, w), (1 - 1.5j) * (1.5 - 0.25j), 1e-6)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: ad.gradient(lambda x: np.linalg.eigvalsh(np.diag(x))[0], "mlx", X), "eigh"),
        (
            lambda: ad.gradient(lambda x: mx.linalg.inv(mx.diag(x)).sum(), "mlx", MLX.array(X)),
            "no derivative",
        ),
        (lambda: ad.gradient(lambda x: abs(np.exp(1j * x)).sum(), "mlx", X), "complex128"),
        (lambda: ad.jacobian(lambda x: x * mx.random.normal((3,)), "mlx", MLX.array(X)), "two results"),
        (lambda: mx.compile(cube_rule())(MLX.array(X)), "mx.compile"),
    ],
)
def test_what_mlx_cannot_do_is_a_structured_error(call, complaint):
    with pytest.raises(ad.DifferentiationError, match=complaint):
        call()


def test_mlx_does_not_freeze_random_numbers():
    with pytest.warns(ad.PerformanceWarning, match="random"):
        gradient = ad.prepare(ad.gradient, lambda x: mx.sum(x * mx.random.normal((3,))), "mlx", mx.ones(3))
    assert gradient(mx.ones(3)).tolist() != gradient(mx.ones(3)).tolist()
