import dataclasses
import math
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import anydiff as ad
from support import BACKENDS, close, over

X = np.array([1.0, 2.0])


@dataclasses.dataclass(frozen=True)
class Power:
    n: int


class Model:
    scale = 1.0


@over(BACKENDS)
def test_every_new_argument_counts(backend):
    def f(x, data, scale, power, kind, *, shift=0.0):
        return scale * (data["w"] * (x + shift) ** power.n).sum() * {"plus": 1, "minus": -1}[kind]

    grad = ad.prepare(ad.gradient, f, backend, X, {"w": X}, 1.0, Power(2), "plus")
    close(grad(2 * X, {"w": X + 1}, 3.0, Power(2), "plus"), [24, 72], backend)
    close(grad(X, {"w": X}, 1.0, Power(3), "minus"), [-3, -24], backend)
    close(grad(X, {"w": X}, 1.0, Power(2), "plus", kwargs={"shift": 1.0}), [4, 12], backend)
    close(grad(X, {"w": X}, 1.0, Power(2), "plus"), [2, 8], backend)


def test_arrays_and_floats_do_not_recompile_but_integers_do():
    traces = []

    def f(x, a, n):
        traces.append(n)
        return a * (x**n).sum()

    grad = ad.prepare(ad.gradient, f, ad.Jax(), X, 1.0, 2)
    for a, n in [(2.0, 2), (3.0, 3), (4.0, 2), (5.0, 3)]:
        close(grad(X + a, a, n), a * n * (X + a) ** (n - 1))
    assert traces == [2, 3]


def test_a_mutable_argument_keeps_a_frameworks_code_from_compiling_with_one_warning():
    def f(x, model):
        return model.scale * jnp.sum(x**2)

    model = Model()
    with pytest.warns(UserWarning, match="uncompiled.*a Model") as caught:
        grad = ad.prepare(ad.gradient, f, ad.Jax(), X, model)
        model.scale = 5.0
        close(grad(X, model), 10 * X)
        close(grad(X, Model()), 2 * X)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert ad.explain(ad.gradient, f, ad.Jax(compile=True), X, model).compiled


def test_a_branch_on_a_value_is_never_frozen():
    def f(x):
        return x**2 if x > 0 else -x

    slope = ad.prepare(ad.derivative, f, ad.Jax(), 1.0)
    assert (slope(3.0), slope(-3.0)) == (6, -1)
    with pytest.warns(UserWarning, match="uncompiled"):
        slope = ad.prepare(ad.derivative, lambda x: f(jnp.positive(x)), ad.Jax(), 1.0)
    assert (slope(3.0), slope(-3.0)) == (6, -1)
    with pytest.raises(ad.UntraceableError):
        ad.prepare(ad.derivative, lambda x: f(jnp.positive(x)), ad.Jax(compile=True), 1.0)
    with warnings.catch_warnings(action="error"):
        assert ad.prepare(ad.derivative, f, ad.Jax(compile=False), 1.0)(-1.0) == -1


@over(BACKENDS)
@pytest.mark.parametrize("make", [np.asarray, torch.tensor], ids=["numpy", "torch"])
def test_another_shape_precision_or_structure_is_a_mismatch(backend, make):
    grad = ad.prepare(ad.gradient, lambda x: (x**2).sum(), backend, make(X))
    for x in (make(np.ones(3)), make(X.astype("float32")), {"a": make(X)}):
        with pytest.raises(ad.PreparationMismatchError, match=r"prepared: float64\[2\]\n  called: "):
            grad(x)
    close(grad([3, 4]), [6, 8], backend)


@over(BACKENDS)
def test_a_dict_in_another_order_is_matched_by_key(backend):
    grad = ad.prepare(ad.gradient, lambda p: (p["a"] ** 2 + 5 * p["b"]).sum(), backend, {"a": X, "b": X})
    result = grad({"b": X, "a": 2 * X})
    assert list(result) == ["b", "a"]
    close(list(result.values()), [[5, 5], 4 * X], backend)


@over(BACKENDS)
def test_results_of_earlier_calls_are_not_overwritten(backend):
    step = ad.prepare(ad.value_and_pushforward, lambda x: x, backend, X, X)
    x, dx = X.copy(), X.copy()
    y, dy = step(x, dx)
    x += 1
    dx += 1
    step(x, dx)[1][:] = 0
    close([y, dy], [X, X], backend)


@over(BACKENDS)
def test_a_prepared_operator_can_itself_be_differentiated(backend):
    x = jnp.array([1.0, 2.0])
    grad = ad.prepare(ad.gradient, lambda x: (x**3).sum(), backend, x)
    np.testing.assert_allclose(jax.jacfwd(grad)(x), [[6, 0], [0, 12]], atol=0.02)
    grad = ad.prepare(ad.gradient, lambda x: (x**3).sum(), backend, torch.tensor(X))
    t = torch.tensor(X, requires_grad=True)
    close(torch.autograd.grad(grad(t).sum(), t)[0], 6 * X, backend, order=2)


def test_a_function_that_asks_whether_a_float_is_one_gets_the_plain_answer():
    def f(x, a):
        return x * (a if isinstance(a, float) else 9)

    assert ad.prepare(ad.derivative, f, ad.Jax(), 1.0, 2.0)(1.0, 3.0) == 3
    with pytest.warns(UserWarning, match="float arguments"):
        slope = ad.prepare(ad.derivative, f, ad.Jax(), jnp.float32(1), 2.0)
    assert slope(jnp.float32(1), 3.0) == 3


def test_a_hash_does_not_make_an_object_frozen():
    class Named(Model):
        def __hash__(self):
            return 1

    model = Named()
    with pytest.warns(UserWarning, match="uncompiled"):
        slope = ad.prepare(ad.derivative, lambda x, m: jnp.multiply(m.scale, x), ad.Jax(), 1.0, model)
    recorded = ad.prepare(ad.derivative, lambda x, m: m.scale * x, ad.Jax(), 1.0, model)
    model.scale = 5.0
    assert slope(1.0, model) == recorded(1.0, model) == 5


def test_a_new_static_argument_is_checked_for_cuts_too():
    grad = ad.prepare(
        ad.gradient, lambda x, way: x.sum() if way == "a" else math.exp(x[0]) + x[1], "torch", X, "a"
    )
    close(grad(X, "b"), [np.e, 1])


@over([*BACKENDS, ad.Auto(), ad.Sparse(ad.Autograd())])
def test_with_no_point_it_runs_nothing_and_then_takes_any_x(backend):
    runs = []

    def f(x):
        runs.append(1)
        return (x["w"] if isinstance(x, dict) else x) ** 2

    jacobian = ad.prepare(ad.jacobian, f, backend)
    assert not runs and repr(jacobian).endswith("for any x, not run yet>")
    for x in (X, np.arange(3.0), {"w": X}, X.astype(np.float32), 2 * X):
        found, w = jacobian(x), x["w"] if isinstance(x, dict) else x
        found = found["w"] if isinstance(found, dict) else found
        assert found.dtype == w.dtype
        np.testing.assert_allclose(found @ np.ones(len(w)), 2 * w, atol=1e-4 if w.itemsize == 4 else 1e-8)


def test_with_no_point_each_signature_is_compiled_once():
    sizes = []

    def f(x):
        sizes.append(x.size)
        return jnp.sum(x**2)

    gradient = ad.prepare(ad.gradient, f, ad.Jax())
    gradient(jnp.ones(2)), gradient(jnp.ones(3))
    sizes.clear()
    assert gradient(jnp.full(2, 3.0, "float32")).tolist() == [6, 6] and gradient(jnp.zeros(3)).tolist() == [
        0,
        0,
        0,
    ]
    assert sizes == []


def test_the_repr_names_the_backend_that_runs_and_whether_it_is_compiled():
    assert repr(ad.prepare(ad.gradient, np.sum, "jax", X)).endswith(
        "of sum by Jax() for float64[2], compiled>"
    )
    assert repr(ad.prepare(ad.gradient, np.sum, "autograd", X)).endswith("not compiled>")
    assert "by Jax(), through Auto()," in repr(ad.prepare(ad.gradient, lambda x: jnp.sum(x), "auto", X))
