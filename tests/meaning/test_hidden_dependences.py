"""Where the arithmetic hides a dependence, the user gets the right number or is told. Nobody else is."""

import math
import threading
import warnings

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.integrate
import torch

import anydiff as ad
from support import BACKENDS, EXACT, call, close, over

pytestmark = pytest.mark.filterwarnings("ignore::anydiff.PerformanceWarning")
DATA, LABELS = np.array([[1.0, 2.0], [3.0, -1.0]]), np.array([1.0, 0.0])
ROTATION = np.linalg.qr(np.random.default_rng(0).standard_normal((3, 3)))[0]


def told(compute, source):
    with pytest.warns(ad.AccuracyWarning, match="test_hidden_dependences.py") as caught:
        compute()
    assert source in str(caught.pop(ad.AccuracyWarning).message)


def cube_root(p):
    low, high = 0.0, 1 + p
    for _ in range(60):
        middle = (low + high) / 2
        if middle**3 < p:
            low = middle
        else:
            high = middle
    return low


def cube_roots(p):
    low, high = 0 * p, 1 + p
    for _ in range(50):
        is_below = ((low + high) / 2) ** 3 < p
        low, high = np.where(is_below, (low + high) / 2, low), np.where(is_below, high, (low + high) / 2)
    return low


def logistic(w):
    z = DATA @ w
    return np.sum(np.maximum(z, 0) - z * LABELS + np.log1p(np.exp(-abs(z))))


def log_determinant(p):
    matrix = np.array([[2 + p[0], p[1], 0], [p[1], 2 - p[0], 0], [0, 0, 5]])
    return np.sum(np.log(np.linalg.eigvalsh(ROTATION @ matrix @ ROTATION.T)))


def distances(points):
    return np.sqrt(((points[:, None] - points) ** 2).sum(-1)).sum()


@over(EXACT)
def test_a_bisection_is_told(backend, prepared):
    told(lambda: call(prepared, ad.derivative, cube_root, backend, 8.0), "if middle**3 < p")


@pytest.mark.parametrize("op", [ad.jacobian, ad.pushforward, ad.pullback])
@over([ad.Autograd(), ad.Sparse(ad.Autograd())])
def test_every_first_order_operator_tells(op, backend):
    seed = () if op is ad.jacobian else (np.array([1.0, 2.0]),)
    told(lambda: op(cube_roots, backend, np.array([8.0, 3.0]), *seed), "is_below =")


def test_auto_takes_differences_for_a_bisection_and_says_so(prepared):
    with pytest.warns(ad.AccuracyWarning, match="takes finite differences"):
        np.testing.assert_allclose(
            call(prepared, ad.derivative, cube_root, ad.Auto(), 8.0), 1 / 12, rtol=1e-6
        )


@over(EXACT)
def test_a_cache_is_told(backend, prepared):
    cache = {}

    def cached_sin(x):
        if not (cache and np.allclose(x, cache["x"])):
            cache.update(x=x.copy(), y=np.sin(x))
        return cache["y"]

    def f(x):
        return np.sum(cached_sin(2 * x) * x)

    f(x := np.array([0.5, 1.0]))
    told(lambda: call(prepared, ad.gradient, f, backend, x), "np.allclose")


@over(EXACT)
def test_a_special_case_at_zero_is_told(backend, prepared):
    def f(t):
        return 1.0 if t == 0 else np.expm1(t) / t

    told(lambda: call(prepared, ad.derivative, f, backend, 0.0), "t == 0")


def limit_by_exception(x):
    try:
        return math.expm1(x[0]) / float(x[0])
    except ZeroDivisionError:
        return 1.0


def by_distinct_values(x):
    values, counts = np.unique(x, return_counts=True)
    return np.exp(values) @ counts


def walk_by_signs(x):
    root = 0 * x
    for k in range(50):
        root = root + np.sign(7 + x - root**3) / 2**k
    return root.sum()


GRID = np.linspace(1.9, 1.93, 300_001)
HIDDEN_AT_ZERO = {
    "x.any()": lambda x: np.exp(x).sum() if x.any() else 2.0,
    "np.all(x)": lambda x: np.exp(x).sum() if np.all(x) else 2.0,
    "np.where(x,": lambda x: np.where(x, np.exp(x), 1).sum(),
    "np.logical_not": lambda x: np.where(np.logical_not(x), 1, np.exp(x)).sum(),
    "np.isnan": lambda x: np.where(np.isnan(ratio := np.expm1(x) / x), 1, ratio).sum(),
    "np.nan_to_num": lambda x: np.nan_to_num(np.expm1(x) / x, nan=1).sum(),
    "np.unique": by_distinct_values,
    "np.sign": walk_by_signs,
    "np.argmin": lambda x: GRID[np.argmin(abs(GRID**3 - 7 - x[0]))],
}


@over(EXACT)
@pytest.mark.parametrize("source", HIDDEN_AT_ZERO)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_choice_that_is_made_without_a_comparison_is_told(source, backend, prepared):
    told(lambda: call(prepared, ad.gradient, HIDDEN_AT_ZERO[source], backend, np.zeros(2)), source)


@over(EXACT)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_limit_in_a_handler_is_told(backend):
    told(lambda: ad.gradient(limit_by_exception, backend, np.zeros(1)), "math.expm1")


@over(EXACT)
def test_a_handler_of_floating_point_errors_is_followed_or_refused(backend):
    def f(x):
        try:
            with np.errstate(invalid="raise"):
                return np.log(x).sum()
        except FloatingPointError:
            return (x**2).sum()

    try:
        close(ad.gradient(f, backend, np.array([-1.0, 2.0])), [-2, 4])
    except ad.UntraceableError as error:
        assert "np.errstate" in str(error)


@over(EXACT)
def test_the_hessian_of_a_smooth_function_of_a_norm_at_zero_is_told(backend, prepared):
    def f(x):
        return np.cos(np.linalg.norm(x))

    told(lambda: call(prepared, ad.hessian, f, backend, np.zeros(2)), "np.linalg.norm")


@over(EXACT)
@pytest.mark.parametrize("key", [str, lambda x: ("sin", f"{x[0]:.12f} {x[1]:.12f}")], ids=["str", "format"])
def test_a_cache_with_text_for_keys_is_told(key, backend):
    cache = {}

    def f(x):
        if cache.get(key(x)) is None:
            cache[key(x)] = np.sin(x)
        return cache[key(x)] @ x

    f(x := np.array([0.5, 1.0]))
    told(lambda: ad.gradient(f, backend, x), "key(x)")


@over(EXACT)
def test_a_write_that_depends_on_the_order_of_a_result_is_right_or_told(backend, prepared):
    def f(x, transposes):
        doubled = 2 * (x.T if transposes else x)
        doubled.ravel()[0] = 0  # It is lost if `doubled` is in Fortran order.
        return doubled.sum()

    x = np.ones((2, 2))
    close(call(prepared, ad.gradient, f, backend, x, False), [[0, 2], [2, 2]])
    with warnings.catch_warnings(action="error", category=ad.AccuracyWarning):
        try:
            close(call(prepared, ad.gradient, f, backend, x, True), 2 * x)
        except (ad.UntraceableError, ad.AccuracyWarning) as error:
            assert "doubled.ravel()" in str(error) and "C order" in str(error)


@over(EXACT)
def test_a_series_that_skips_its_missing_entries_is_refused(backend):
    seen = pd.Series([1.0, np.nan])
    with pytest.raises(ad.UntraceableError, match="labels"):
        ad.gradient(lambda x: ((seen - x) ** 2).sum(), backend, np.zeros(2))


@over(EXACT)
def test_kinks_that_cancel_give_the_right_gradient_and_a_hessian_that_is_told(backend, prepared):
    close(call(prepared, ad.gradient, logistic, backend, np.zeros(2)), [1, -1.5])
    told(lambda: call(prepared, ad.hessian, logistic, backend, np.zeros(2)), "np.maximum")
    told(lambda: call(prepared, ad.hvp, logistic, backend, np.zeros(2), np.ones(2)), "np.maximum")


@over(EXACT)
def test_the_hessian_at_a_repeated_eigenvalue_is_right_or_told(backend, prepared):
    with warnings.catch_warnings(record=True, action="always") as caught:
        hessian = call(prepared, ad.hessian, log_determinant, backend, np.zeros(2))
    is_told = any(w.category is ad.AccuracyWarning and "eigvalsh" in str(w.message) for w in caught)
    assert is_told or np.allclose(hessian, -np.eye(2) / 2)


@over(BACKENDS)
@pytest.mark.parametrize("start", [[2.0, 3.0], [0.0, 0.0]])
def test_labels_that_matter_are_refused(backend, start, prepared):
    amounts, price = pd.Series(start, ["a", "b"]), pd.Series({"b": 10.0, "a": 1.0})
    with pytest.raises(ad.UntraceableError, match="labels"):
        call(prepared, ad.value_and_gradient, lambda q: (q * price).sum(), backend, amounts)
    close(
        call(prepared, ad.gradient, lambda q: (q * price.sort_index()).sum(), backend, amounts),
        [1, 10],
        backend,
    )


@over(EXACT)
def test_labels_among_constants_are_refused_where_they_matter(backend):
    first, second = pd.Series({"a": 1.0, "b": 2.0}), pd.Series({"b": 10.0, "a": 1.0})
    with pytest.raises(ad.UntraceableError, match="labels at test_hidden"):
        ad.gradient(lambda x: (x * first * second).sum(), backend, np.ones(2))


@over(EXACT)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_derivative_that_is_not_finite_names_its_line(backend, prepared):
    told(lambda: call(prepared, ad.gradient, distances, backend, np.array([[0.0, 0], [3, 4]])), "np.sqrt")


@over(EXACT)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_later_call_that_is_not_finite_is_told_once(backend):
    gradient = ad.prepare(ad.gradient, lambda x: np.sqrt(x @ x), backend, np.ones(2))
    told(lambda: gradient(np.zeros(2)), "np.sqrt")
    assert np.isnan(gradient(np.zeros(2))).all()


@over(EXACT)
@pytest.mark.filterwarnings("ignore:Converting a tensor")
def test_an_output_without_a_link_is_right_or_refused(backend):
    def integral(p):
        return scipy.integrate.quad(lambda t: np.exp(-float(p[0]) * t), 0, 1)[0]

    for p in (np.array([0.5]), torch.tensor([0.5], dtype=torch.float64)):
        try:
            np.testing.assert_allclose(ad.gradient(integral, backend, p), [-0.36081604], rtol=1e-7)
        except ad.UntraceableError as error:
            assert "DifferentiateWith" in str(error)


def test_native_code_that_goes_round_the_trace_is_refused():
    def on_a_thread(x):
        assert isinstance(x, torch.Tensor)
        found = []
        thread = threading.Thread(target=lambda: found.append(np.sin(x.detach().numpy()).sum()))
        thread.start()
        thread.join()
        return found[0]

    with pytest.raises(ad.UntraceableError, match="no link"):
        ad.gradient(on_a_thread, ad.Torch(), torch.ones(2))


@over([ad.Jax(), ad.Torch()])
@pytest.mark.parametrize(
    "f", [lambda x: 3.0, lambda x: (x > 0).sum() * 1.0, lambda x: ad.stop_gradient(x).sum()]
)
def test_native_code_may_be_constant(f, backend):
    close(ad.gradient(f, backend, torch.zeros(2)), [0, 0])
    close(ad.gradient(lambda x: x.detach().sum(), ad.Torch(), torch.ones(2)), [0, 0])


COUNTER = iter(range(10**6))
HONEST = {
    "a tie of two": (lambda x: np.max(x), [1.0, 1.0, 0.0]),
    "ties of three": (lambda x: np.max(x) - np.max(x * [1, 2, 3]), [0.0, 0.0, 0.0]),
    "a median": (lambda x: np.median(x) + np.sort(x) @ [1, 5, 2], [1.0, 1.0, 1.0]),
    "a median alone": (lambda x: np.median(x) + np.quantile(x, 0.5), [1.0, 1.0, 1.0]),
    "a guarded division": (lambda x: (x / (np.linalg.norm(x) + 1e-8)).sum(), [0.0, 0.0, 0.0]),
    "fast waves": (lambda x: np.sin(1e7 * x).sum() if x[0] > 0 else 0.0, [1.0, 1.0, 1.0]),
    "cancellation": (lambda x: (1e9 + x @ x) - 1e9 if x[0] > 0 else 0.0, [1.0, 2.0, 3.0]),
    "a norm at zero": (lambda x: np.linalg.norm(x) + np.abs(x).sum(), [0.0, 0.0, 0.0]),
    "a jump": (lambda x: x.sum() if x[0] >= 1 else 0.0, [1.0, 2.0, 3.0]),
    "a hinge": (lambda x: (np.maximum(x, 0) ** 2).sum() if x[1] > 0 else 0.0, [0.0, 2.0, 0.0]),
    "a floor": (lambda x: (np.floor(x) * x).sum(), [1.0, 2.0, 2.5]),
    "zero but for rounding": (
        lambda x: np.sin(x[0]) ** 2 + np.cos(x[0]) ** 2 if x[0] > 0 else 1.0,
        [0.3, 0, 0],
    ),
    "an optimum": (lambda x: ((x - 0.1) ** 2).sum() if x[0] > 0 else 0.0, [0.1, 0.1, 0.1]),
    "random": (lambda x: x.sum() * np.random.rand() if x[0] > 0 else 0.0, [1.0, 2.0, 3.0]),
    "state": (lambda x: x.sum() * next(COUNTER) if x[0] > 0 else 0.0, [1.0, 2.0, 3.0]),
    "stop_gradient": (lambda x: x[0] * ad.stop_gradient(x[0]) if x[0] > 0 else 0.0, [1.0, 2.0, 3.0]),
}


@over(EXACT[1:])
@pytest.mark.parametrize("case", HONEST)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_there_is_no_false_alarm(case, dtype, backend):
    f, x = HONEST[case]
    with warnings.catch_warnings(action="error"):
        for op in (ad.gradient, ad.hessian):
            assert np.isfinite(op(f, backend, np.array(x, dtype))).all()


def test_the_check_takes_at_most_six_plain_runs_and_can_be_turned_off():
    runs = []

    def f(p):
        runs.append(p)
        return cube_root(p)

    with pytest.warns(ad.AccuracyWarning):
        slope = ad.prepare(ad.derivative, f, ad.Autograd(), 8.0)
    slope(7.0)
    assert len(runs) == 1 + 6 + 1 and runs[-2] == 8
    runs.clear()
    ad.derivative(f, ad.Autograd(check_cuts=False), 8.0)
    assert len(runs) == 1


@over([*EXACT, ad.Auto()])
@pytest.mark.parametrize("read", [memoryview, np.from_dlpack, lambda x: bytes(x.data)])
def test_a_library_that_reads_memory_gets_no_silent_zero(backend, read):
    def f(x):
        return np.sum(np.sin(np.frombuffer(read(x))))

    x = np.array([0.5, 1.5])
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            gradient = ad.gradient(f, backend, x)
        except ad.UntraceableError:
            assert backend != ad.Auto()
            return
    close(gradient, np.cos(x))
    assert all("finite differences" in str(warning.message) for warning in caught)


def test_a_branch_that_prevents_compilation_is_named():
    with pytest.warns(ad.PerformanceWarning, match=r"at test_hidden_dependences.py:\d+, as for an `if`"):
        ad.prepare(ad.derivative, lambda x: jnp.sin(x) if jnp.cos(x) > 0 else x, ad.Jax(), 1.0)


@over(EXACT)
def test_state_that_the_first_run_uses_up_raises_no_alarm(backend):
    def f(x, weights):
        return sum(w * x**2 if x > 0 else x for w in weights) + x

    assert ad.derivative(f, backend, 3.0, iter([1.0, 2.0])) == 19
