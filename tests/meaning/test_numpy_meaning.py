"""On NumPy values, the plain call defines the function: its value, its exceptions and its derivative."""

import bisect
import collections
import dataclasses
import heapq
import importlib
import queue
import types

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import torch

import anydiff as ad
from support import EXACT, call, close, over

X = np.array([1.0, 4.0])
pytestmark = pytest.mark.filterwarnings("ignore::anydiff.PerformanceWarning")


class Model:
    def risk(self, w):
        return w.var()

    def doubled(self, x):
        y = x * 1.0
        z = y
        z += x
        return (y**2).sum()


MODEL, LOSSES = Model(), {"risk": lambda w: w.var()}
T, SEEN = np.array([1.0, 2.0, 3.0]), np.array([2.0, np.nan, 5.0])


def insists(x):
    assert x.size == 2
    if not isinstance(x, np.ndarray):
        raise TypeError("an array, please")
    return (x**2).sum()


def positive_roots(x):
    with np.errstate(invalid="ignore"):
        return np.sqrt(x)[x > 0].sum()


def copies_views(x):
    y = x * 1.0
    tail = y[1:]
    tail = tail if tail.base is None else tail.copy()
    tail *= 3
    y[1:].base[0] *= 2
    return y.sum() + tail.sum()


class Parameters:
    @property
    def weights(self):
        return np.array([self._weights[0], 1.0])

    @weights.setter
    def weights(self, value):
        self._weights = np.asarray(value, float)

    def __getattr__(self, name):
        raise AttributeError(name)


def through_a_property(x):
    parameters = Parameters()
    parameters.weights = x
    return parameters.weights @ x


def read_only(x):
    y = x**2
    y.setflags(write=False)
    with pytest.raises(ValueError, match="read-only"):
        y += 1
    return y.sum()


def empty_mask(x):
    y, mask = np.ones(2), x > 10
    y[mask] -= x[mask]
    return y @ x


def reorders_a_buffer(x):
    y = np.zeros(2)
    y[:] = x**2
    return y[[1, 0]] @ [1, 10] + np.sort(-y)[0] + y[[0, 0]].sum()


def scales_its_conjugate(x):
    y = x**2
    same = y.conj()
    same *= 3
    return y.sum()


GRADIENTS = {
    "conj": (scales_its_conjugate, X, (), 6 * X),
    "a reordered buffer": (reorders_a_buffer, X, (), [24, 0]),
    "base": (copies_views, X, (), [2, 4]),
    "a property": (through_a_property, X, (), [2, 1]),
    "setflags": (read_only, X, (), 2 * X),
    "an empty mask": (empty_mask, X, (), [1, 1]),
    "an unbound method": (lambda x: np.ndarray.var(x), X, (), [-1.5, 1.5]),
    "a method": (lambda w: MODEL.risk(w), X, (), [-1.5, 1.5]),
    "a dict of losses": (lambda w: LOSSES["risk"](w), X, (), [-1.5, 1.5]),
    "an alias": (lambda x: MODEL.doubled(x), X, (), [8, 32]),
    "checks": (insists, X, (), 2 * X),
    "uint8": (lambda x, k: (x * (k / 255)).sum(), X, (np.uint8([7, 200]),), [7 / 255, 200 / 255]),
    "discarded roots": (positive_roots, np.array([-1.0, 4.0]), (), [0, 0.25]),
    "nansum": (lambda k: np.nansum((k * T - SEEN) ** 2), 1.0, (), -14),
    "nansum of arguments": (lambda k, t, seen: np.nansum((k * t - seen) ** 2), 1.0, (T, SEEN), -14),
    "a mask": (lambda k: ((k * T - SEEN) ** 2)[~np.isnan(SEEN)].sum(), 1.0, (), -14),
    "where": (lambda k, seen: np.where(np.isnan(seen), 0, (k * T - seen) ** 2).sum(), 1.0, (SEEN,), -14),
    "powers at zero": (lambda t: (np.array([5, 2, 3, 7]) * t ** np.arange(4.0)).sum(), 0.0, (), 2),
    "powers as an argument": (lambda t, k: (np.array([5, 2, 3, 7]) * t**k).sum(), 0.0, (np.arange(4.0),), 2),
    "abs at zero": (lambda x: abs(x).sum() + x[0], np.zeros(2), (), [1, 0]),
    "tied max": (lambda x: x.max(), np.ones(2), (), [0.5, 0.5]),
    "tied maximum": (lambda x: np.maximum(x[0], x[1]) + np.fmin(x[0], 1), np.ones(2), (), [1, 0.5]),
    "tied built-in": (lambda x: max(x[0], x[1]) + min(x), np.ones(2), (), [1, 1]),
    "eval": (lambda x: eval("np.array([x[0] ** 2, 1]).sum()"), X, (), [2, 0]),
}


@over(EXACT)
@pytest.mark.parametrize("case", GRADIENTS)
def test_numpy_code_means_what_numpy_says(case, backend, prepared):
    f, x, args, expected = GRADIENTS[case]
    close(call(prepared, ad.gradient, f, backend, x, *args), expected)


@over(EXACT)
def test_the_second_derivative_of_a_polynomial_at_zero(backend, prepared):
    close(call(prepared, ad.second_derivative, GRADIENTS["powers at zero"][0], backend, 0.0), 6)


@over(EXACT)
def test_a_file_in_site_packages_means_the_same(backend, tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / f"risks_{backend.name}.py").write_text("def risk(w):\n    return w.var()\n")
    monkeypatch.syspath_prepend(folder)
    close(ad.gradient(importlib.import_module(f"risks_{backend.name}").risk, backend, X), [-1.5, 1.5])


@over([*EXACT, ad.Auto()])
def test_equal_values_at_the_point_of_preparation_prove_nothing(backend):
    gradient = ad.prepare(ad.gradient, lambda x: x.var(), backend, np.ones(3))
    close(gradient(np.array([1.0, 2.0, 6.0])), np.array([-2, -1, 3]) * 2 / 3)


@over([*EXACT, ad.Auto()])
def test_a_solve_from_zeros_finds_scipys_optimum(backend):
    class Fit:
        def add(self, total, term):
            total += term

        def loss(self, x):
            total = x * 0.0
            self.add(total, x - X)
            return (total**2).sum() + (x**2).sum()

    found = ad.scipy.minimize(Fit().loss, np.zeros(2), backend=backend)
    np.testing.assert_allclose(found.x, scipy.optimize.minimize(Fit().loss, np.zeros(2)).x, atol=1e-5)


@over(EXACT, "inner")
def test_a_wrapped_function_takes_its_route_from_its_caller(inner):
    g, x = ad.DifferentiateWith(lambda x: x.var(), inner), np.array([1.0, 2.0, 6.0])
    close(g(x), 14 / 3)
    ad.testing.check_rule(g, x)
    for host in EXACT:
        close(ad.gradient(lambda x: g(x), host, x), (x - 3) * 2 / 3)
    close(g(torch.tensor(x)), 7 if inner == ad.Torch() else 14 / 3)


@over(EXACT)
def test_a_residual_and_a_sparse_jacobian_mean_what_numpy_says(backend):
    root = ad.implicit(lambda p: p.var(), lambda y, p: y - p.var())
    close(ad.gradient(root, backend, X), [-1.5, 1.5])
    close(ad.jacobian(lambda x: x * x.var(), ad.Sparse(backend), X).toarray(), [[0.75, 1.5], [-6, 8.25]])


@dataclasses.dataclass(frozen=True)
class Entry:
    loss: float


@over(EXACT)
def test_a_straight_line_runs_once_and_stores_plain_values(backend, prepared):
    history, log = [], types.SimpleNamespace()

    def f(x):
        y = np.zeros(2)
        y[0] = x[0] ** 2
        history.append(loss := y.sum())
        setattr(log, "last", Entry(loss))  # noqa: B010
        return loss

    (ad.prepare(ad.gradient, f, backend, X) if prepared else ad.gradient(f, backend, X))
    assert [type(loss) for loss in (*history, log.last.loss)] == [np.float64] * 2


STORES = {
    "a queue": (queue.Queue, lambda log, v: log.put(v), lambda log: log.get()),
    "a heap": (list, lambda log, v: heapq.heappush(log, (v, 1)), lambda log: log[0][0]),
    "a sorted list": (list, lambda log, v: bisect.insort(log, v), lambda log: log[0]),
    "a UserDict": (collections.UserDict, lambda log, v: log.update(a=v), lambda log: log["a"]),
    "an array of objects": (
        lambda: np.empty(1, object),
        lambda log, v: exec("log[0] = v"),
        lambda log: log[0],
    ),
    "a union": (dict, lambda log, v: exec("log |= {0: v}"), lambda log: log[0]),
    "a frozen object": (Model, lambda log, v: object.__setattr__(log, "a", v), lambda log: log.a),
}


@over(EXACT)
@pytest.mark.parametrize("case", STORES)
def test_other_containers_hold_plain_values_afterwards(case, backend):
    make, put, get = STORES[case]
    log = make()
    ad.gradient(lambda x: (put(log, x @ x), x.sum())[1], backend, X)
    assert type(stored := get(log)) is np.float64 and stored == 17


@over(EXACT)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_pythons_numbers_keep_their_own_arithmetic(backend):
    close(ad.gradient(lambda x: abs((float(x[0]) - 5) ** 0.5), backend, X), [-0.25, 0])
    with pytest.raises(ZeroDivisionError):
        ad.gradient(lambda x: 1 / float(x[0] - 1), backend, X)
    with pytest.raises(ZeroDivisionError):
        ad.derivative(lambda t: 1 / float(t), backend, 0.0)
    with pytest.raises(OverflowError):
        ad.gradient(lambda x: float(1e200 * x[0]) ** 2, backend, X)


@over(EXACT)
def test_a_history_of_any_objects_gets_one_whole_record_a_run(backend):
    class Record:
        def __init__(self, loss):
            self.loss = loss

    history = []
    ad.prepare(ad.gradient, lambda x: (history.append(Record(x @ x)), x.sum())[1], backend, X)
    assert [record.loss for record in history] == [17]


@over(EXACT)
@pytest.mark.parametrize("function", [np.linalg.eigvalsh, np.linalg.cholesky])
def test_a_matrix_that_is_not_square_is_numpys_error(function, backend, prepared):
    with pytest.raises(np.linalg.LinAlgError, match="square"):
        call(prepared, ad.gradient, lambda x: function(x[None]).sum(), backend, X)


@over(EXACT)
def test_a_loop_over_a_scalar_is_an_error(backend, prepared):
    with pytest.raises(TypeError, match="iter"):
        call(prepared, ad.gradient, lambda x: sum(x[0]) + x[1], backend, X)


@over(EXACT)
def test_state_is_advanced_once(backend, prepared):
    class Stepper:
        u = None

        def step(self, w):
            self.u += 0.1 * w
            return (self.u**2).sum()

    stepper, w = Stepper(), np.array([0.5, 1.5, 2.0])
    stepper.u = np.ones(3)
    if prepared:
        ad.prepare(ad.value_and_gradient, stepper.step, backend, w)
    else:
        close(ad.value_and_gradient(stepper.step, backend, w)[0], 3.865)
    close(stepper.u, 1 + 0.1 * w)


@over(EXACT)
@pytest.mark.parametrize("read", [lambda cache, key: cache[key], lambda cache, key: cache.get(key)])
def test_a_hit_in_a_cache_with_text_for_keys_is_told(backend, read):
    cache = {}

    def f(x):
        if (key := str(x)) not in cache:
            cache[key] = (x**2).sum()
        return read(cache, key) + x.sum()

    f(X)
    with pytest.warns(ad.AccuracyWarning, match="cache"):
        ad.gradient(f, backend, X)


def test_a_tensors_method_does_not_take_numpys_meaning_because_of_a_cut():
    with pytest.raises(ad.UntraceableError, match="item"):
        ad.gradient(lambda x: x.var() + x[0].item(), ad.Torch(), torch.tensor(X))


@over(EXACT)
def test_an_evaluator_that_stays_failed_is_never_made_to_fail(backend):
    class Evaluator:
        failed = False

        def __call__(self, x):
            try:
                return np.nan if self.failed else np.sum(np.sin(x))
            except Exception:
                self.failed = True
                raise

    evaluator = Evaluator()
    close(ad.gradient(evaluator, backend, X), np.cos(X))
    assert not evaluator.failed


@over(EXACT)
def test_float64_data_beside_a_float32_x_is_not_rounded(backend, prepared):
    def f(x, t):
        return (x * (t - 1e9)).sum()

    gradient = call(prepared, ad.gradient, f, backend, np.float32([1, 2]), 1e9 + X)
    assert gradient.dtype == np.float32 and gradient.tolist() == X.tolist()


def test_what_a_framework_returns_keeps_its_meaning(prepared):
    def with_jax(x):
        y = z = jnp.sin(x)
        z += 1  # This rebinds `z`.
        assert y.dtype == jnp.zeros(1).dtype == x.dtype
        return y.at[0].set(0).sum() + x.var()

    close(call(prepared, ad.value_and_gradient, with_jax, ad.Jax(), X)[0], np.sin(4) + 2.25)
    assert call(prepared, ad.gradient, with_jax, ad.Jax(), X.astype("float32")).dtype == np.float32
    close(
        call(prepared, ad.gradient, lambda x: torch.as_tensor(x).var() + x.var(), ad.Torch(), X), [-4.5, 4.5]
    )


@pytest.mark.parametrize(
    "f", [lambda x: x.max(0)[0], lambda x: x.sum(dim=0) - x.min(), lambda x: x[x.size(0) - 1]]
)
def test_code_that_cannot_run_on_numpy_runs_natively(f):
    close(ad.gradient(f, ad.Torch(), X), [0, 1])


MISTAKES = {
    NameError: lambda r: r.sum() * misspelt,  # noqa: F821
    KeyError: lambda r: {"a": r}["b"],
    ValueError: lambda r: (r + np.ones(3)).sum(),
    np.linalg.LinAlgError: lambda r: np.linalg.cholesky(-np.diag(r**2)).sum(),
    AttributeError: lambda r: r.summ(),
    TypeError: lambda r: r.sum() + "1",
    IndexError: lambda r: r[5],
}


@over([*EXACT, ad.Auto()])
@pytest.mark.parametrize("error", MISTAKES)
@pytest.mark.parametrize("make", [np.asarray, torch.tensor], ids=["numpy", "torch"])
def test_the_functions_own_mistake_reaches_the_user_as_itself(error, backend, make, prepared):
    def f(x):
        r = np.sin(np.asarray(x))
        return MISTAKES[error](r)

    if (
        make is torch.tensor
        and prepared
        and error is np.linalg.LinAlgError
        and backend.name in ("jax", "auto")
    ):
        prepared = False  # Compiled code gives NaN there.
    with pytest.raises(error) as caught:
        call(prepared, ad.gradient, f, backend, make(X))
    assert not isinstance(caught.value, ad.DifferentiationError)


def test_both_errors_are_shown_if_it_is_unclear_which_arrays_were_meant():
    def f(x):
        first = x.size(0)
        return x.sum() * first * misspelt  # noqa: F821

    with pytest.raises(TypeError, match="not callable") as caught:
        ad.gradient(f, ad.Torch(), X)
    assert "NameError" in caught.value.__notes__[0]


def test_explain_reports_the_route_and_why():
    cases = [
        (np.sum, ad.Torch(), X, "numpy", "NumPy values"),
        (torch.sum, ad.Torch(), X, "native", "does not run on NumPy"),
        (torch.sum, ad.Torch(), torch.ones(2), "native", "a framework's arrays"),
        (np.sum, ad.FiniteDiff(), X, "plain", "only evaluates"),
    ]
    for f, backend, x, route, why in cases:
        report = ad.explain(ad.gradient, f, backend, x)
        assert report.route == route and why in str(report)
