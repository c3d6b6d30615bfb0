"""Where plain NumPy meets frameworks, anydiff, compiled code and the user's own state."""

import ctypes
import functools
import math
import pickle
import subprocess
import sys
import threading

import autograd
import autograd.numpy as anp
import jax
import jax.numpy as jnp
import numpy as np
import plain_helpers as helpers
import pytest
import scipy.integrate
import scipy.optimize
import scipy.sparse.linalg
import scipy.special
import torch

import anydiff as ad

X = np.array([0.7, -0.4, 1.3])
BACKENDS = pytest.mark.parametrize("backend", [ad.Jax(), ad.Torch(), ad.Autograd()], ids=lambda b: b.name)
C_SIN = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(math.sin)
assert_close = functools.partial(np.testing.assert_allclose, rtol=1e-12, atol=1e-14)


@ad.from_numpy
def cubes(x):
    return np.sum(np.array([v**3 for v in x]))


@BACKENDS
def test_scipys_rosenbrock_is_exact(backend):
    rosen = scipy.optimize.rosen
    assert_close(ad.prepare(ad.gradient, rosen, backend, X)(2 * X), scipy.optimize.rosen_der(2 * X))
    assert_close(ad.hessian(rosen, backend, X), scipy.optimize.rosen_hess(X))


def test_from_numpy_works_under_each_frameworks_own_transformations():
    assert_close(autograd.grad(cubes)(X), 3 * X**2)
    assert_close(torch.func.vmap(torch.func.grad(cubes))(torch.tensor(np.stack([X, -X])))[1], 3 * X**2)
    cubes(x := torch.tensor(X, requires_grad=True)).backward()
    assert_close(x.grad, 3 * X**2)
    assert_close(jax.jit(jax.grad(cubes))(jnp.array([1.0, 2.0])), [3, 12])


def test_from_numpy_returns_the_kind_of_array_that_it_is_given():
    assert type(cubes(X)) is np.float64
    assert isinstance(cubes(torch.tensor(X)), torch.Tensor)
    tree = ad.from_numpy(lambda p, k: {"y": np.asarray(p["a"]) * k, "name": "n"})(
        {"a": jnp.ones(2)}, k=np.arange(2)
    )
    assert isinstance(tree["y"], jax.Array) and tree["name"] == "n"


def test_from_numpy_pickles_and_decorates_methods():
    class Model:
        @ad.from_numpy
        def loss(self, x):
            return math.exp(x)

    assert pickle.loads(pickle.dumps(cubes)) is cubes and cubes.__name__ == "cubes"
    assert pickle.loads(pickle.dumps(ad.from_numpy(helpers.rotate)))(0.0)[0, 0] == 1
    assert autograd.grad(Model().loss)(0.0) == 1


@BACKENDS
@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * 2.5,
        lambda x: x * np.float64(2),
        lambda x: x[0] * np.arange(2),
        lambda x: np.where(x > 0, x, 1.0),
        lambda x: np.array([x[0], 1.0]),
        lambda x: np.mean(x > 0) * x,
        lambda x: x * 1j,
        lambda x: float(x[0]) * x,
    ],
)
def test_promotion_is_numpys(backend, f):
    seen = []
    ad.jacobian(ad.from_numpy(lambda x: seen.append(f(x.astype(np.float32)).dtype) or x), backend, X)
    assert seen[0] == f(X.astype(np.float32)).dtype


@BACKENDS
def test_float32_stays_float32(backend):
    gradient = ad.gradient(lambda x: np.sum(np.asarray(x) ** 2 * X), backend, X.astype(np.float32))
    assert gradient.dtype == np.float32
    np.testing.assert_allclose(gradient, 2 * X**2, rtol=1e-6)


@BACKENDS
def test_new_arguments_count_and_are_not_written_to(backend):
    def f(x, data, index, power):
        data *= 2
        total = np.zeros(3)
        np.add.at(total, index, data)
        return np.sum(np.asarray(x)[index] * data) ** power + total @ x + np.mean(data)

    prepared = ad.prepare(ad.gradient, f, backend, X, np.ones(2), np.array([0, 1]), 1.0)
    data = np.array([3.0, 4.0])
    assert_close(prepared(X, data, np.array([2, 2]), 1.0), [0, 0, 28])
    assert_close(data, [3, 4])


def test_an_index_that_is_out_of_bounds_while_compiled_is_not_clamped():
    prepared = ad.prepare(
        ad.value_and_gradient, lambda x, i: np.asarray(x)[i].sum(), ad.Jax(), X, np.array([0])
    )
    assert np.isnan(prepared(X, np.array([3]))[0])


@pytest.mark.parametrize(
    ("backend", "sin"), [(ad.Jax(), jnp.sin), (ad.Torch(), torch.sin), (ad.Autograd(), anp.sin)]
)
def test_native_calls_mix_in(backend, sin):
    gradient = ad.gradient(ad.from_numpy(lambda x: np.sum(X * sin(np.array([x[0], x[1], 0.0])))), backend, X)
    assert_close(gradient, X * np.cos(X) * [1, 1, 0])


@BACKENDS
def test_anydiff_itself_mixes_in(backend):
    wrapped = ad.DifferentiateWith(lambda t: C_SIN(t), ad.FiniteDiff())

    def f(x):
        x = np.array([x[0], x[1], x[2]])
        inner = ad.derivative(lambda t: math.exp(t * x[2]), backend, 0.0)
        return ad.namespace(x).asarray(wrapped(x[0])) + x[1] * ad.stop_gradient(x)[1] + inner**2

    np.testing.assert_allclose(ad.gradient(f, backend, X), [np.cos(X[0]), X[1], 2 * X[2]], rtol=1e-8)


def swallows(x):
    try:
        return C_SIN(x[0])
    except TypeError:
        return 0.0


def remembers_roughly(x, last=X):
    return 1.0 if np.allclose(x, last) else np.sum(x)


def fills_a_record(x):
    record = np.zeros(1, [("a", float)])
    record["a"] = x[0]
    return record["a"][0]


def remembers(x, last=X):
    return 1.0 if (x == last).all() else np.sum(x)


REFUSED = {
    "scipy.optimize.nnls": lambda x: scipy.optimize.nnls(np.eye(3), x)[0],
    "scipy.optimize.brute": lambda x: scipy.optimize.brute(lambda y: (y[0] - x[0]) ** 2, [(0, 1)]),
    "scipy.integrate.tanhsinh": lambda x: scipy.integrate.tanhsinh(lambda t: t * x[0], 0, 1).integral,
    "scipy.special.struve": lambda x: scipy.special.struve(1, x),
    "scipy.special.jv": lambda x: scipy.special.jv(x, x[0]),
    "scipy.special.sici": lambda x: scipy.special.sici(x)[0],
    "CFunctionType": lambda x: C_SIN(x[0]),
    "c_double": lambda x: ctypes.c_double(x[0]).value,
    "tobytes": lambda x: np.frombuffer(x.tobytes()),
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "text": lambda x: float(f"{x[0]:.17g}"),
    "array()": lambda x: np.array([str(x[0])], float),
    "astype()": lambda x: x.astype(str).astype(float),
    "subprocess": lambda x: len(subprocess.check_output([sys.executable, "-c", f"print({x[0]})"])) * x,
    "key": lambda x: {x[0]: 1.0}[x[0]],
    "eigsh": lambda x: scipy.sparse.linalg.eigsh(scipy.sparse.diags_array(x), 1)[0],
    "MaskedArray": lambda x: x * np.ma.array(X, mask=[0, 1, 0]),
    "repeated eigenvalue": lambda x: np.linalg.eigh(np.outer(x, x))[1] @ x,
    "singular value": lambda x: np.linalg.svd(np.eye(3) * x[0])[2] @ x,
    "stored array": lambda x: 1.0 if np.array_equal(x, X) else np.sum(x),
}


@BACKENDS
@pytest.mark.parametrize("call", REFUSED)
def test_what_is_not_covered_is_refused_with_its_line_and_the_remedy(backend, call):
    with pytest.raises(ad.UntraceableError) as caught:
        ad.jacobian(ad.from_numpy(REFUSED[call]), backend, X)
    text = str(caught.value)
    assert call in text.splitlines()[0] and "DifferentiateWith" in text and len(text.splitlines()) <= 8
    assert f"test_numpy_boundaries.py:{REFUSED[call].__code__.co_firstlineno}" in text.splitlines()[0]


@BACKENDS
@pytest.mark.parametrize("f", [swallows, remembers, remembers_roughly, fills_a_record])
def test_a_path_that_plain_numpy_would_not_differentiate_is_refused(backend, f):
    with pytest.raises(ad.UntraceableError):
        ad.gradient(ad.from_numpy(f), backend, X)


@BACKENDS
def test_a_solver_may_run_on_constants(backend):
    def f(x):
        return float(x[0]) * scipy.optimize.brentq(lambda y: y * y - 4, 0, 3)

    assert_close(ad.gradient(f, backend, X), [2, 0, 0])


@BACKENDS
@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: x + np.ones(2), ValueError),
        (lambda x: x @ np.ones(2), ValueError),
        (lambda x: x[3], IndexError),
        (lambda x: x[[3]], IndexError),
        (lambda x: math.sqrt(x[1]), ValueError),
        (lambda x: np.linalg.inv(np.outer(x, [0, 0, 0])), np.linalg.LinAlgError),
        (lambda x: {}["missing"], KeyError),
    ],
)
def test_the_functions_own_exceptions_are_numpys(backend, f, error):
    with pytest.raises(error) as caught:
        ad.jacobian(ad.from_numpy(f), backend, X)
    assert not isinstance(caught.value, ad.DifferentiationError)


class Model:
    def __init__(self):
        self.scratch, self.history, self.last = np.zeros(3), [], None

    def loss(self, x):
        self.scratch[:2] = x[:2]
        self.scratch += helpers.counted(x)
        self.last = {"loss": np.sum(self.scratch**2)}
        self.history.append(float(self.last["loss"]))
        total, self.scratch[2] = self.last["loss"], 0
        return total


@BACKENDS
def test_side_effects_stay_and_hold_plain_values(backend):
    model, plain, before = Model(), Model(), helpers.CALLS
    scratch = model.scratch
    assert_close(ad.gradient(ad.from_numpy(model.loss), backend, X), [18, 18, 8] * X)
    assert helpers.CALLS - before == len(model.history) and type(helpers.LAST) is np.ndarray
    plain.loss(X)
    assert (
        model.scratch is scratch
        and type(model.history[0]) is float
        and type(model.last["loss"]) is np.float64
    )
    assert_close([*model.scratch, model.history[0]], [*plain.scratch, plain.history[0]])


def test_compiling_leaves_no_placeholder_behind():
    model = Model()
    jax.jit(ad.from_numpy(model.loss))(jnp.ones(3))
    assert model.history == [] and model.last is None and not model.scratch.any()


def test_other_threads_notice_nothing():
    seen, originals = [], (np.asarray, np.zeros, math.sin)

    def look():
        seen.append((np.asarray, np.zeros, math.sin) == originals and type(helpers.rotate(1.0)) is np.ndarray)
        seen.append(autograd.grad(cubes)(X))

    def f(x):
        out = np.zeros(3)
        out[:] = x
        thread = threading.Thread(target=look)
        thread.start()
        thread.join()
        return out @ out

    assert_close(autograd.grad(ad.from_numpy(f))(X), 2 * X)
    assert seen[0]
    assert_close(seen[1], 3 * X**2)


def test_native_code_never_loads_the_front_end():
    code = """import anydiff as ad, jax.numpy as jnp, sys
ad.derivative(lambda t: t * t, ad.Jax(), jnp.float32(1))
print(*sys.modules)"""
    assert "anydiff._numpy" not in subprocess.check_output([sys.executable, "-c", code], text=True)
