"""A compiled call notices when something that the function read has changed."""

import contextvars
import functools
import os
import random
import time
import types

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from counting import QUICK, Counted
from scipy import interpolate

import anydiff as ad
from support import over

SCALE = 2.0
X = [0.7, 1.3]


def a_closure():
    scale = 2.0

    def change():
        nonlocal scale
        scale = 3.0

    return lambda x: scale * x @ x, change


def a_global():
    def helper(x):
        return SCALE * x

    return lambda x: helper(x) @ x, lambda: globals().update(SCALE=SCALE + 1)


def a_function():
    module = types.ModuleType("helpers")
    module.g = np.sin
    return lambda x: module.g(x).sum(), lambda: setattr(module, "g", np.cos)


def an_attribute():
    class Model:
        def __init__(self):
            self.inner = types.SimpleNamespace(rate=2.0)

        @property
        def rate(self):
            return self.inner.rate

        def __call__(self, x):
            return self.rate * x @ x

    model = Model()
    return model, lambda: setattr(model.inner, "rate", 5.0)


def a_class_attribute():
    class Model:
        power = 2

        def loss(self, x):
            return np.sum(x**self.power)

    return lambda x: Model().loss(x), lambda: setattr(Model, "power", 3)


def a_slot():
    class Model:
        __slots__ = ("rate",)

    model = Model()
    model.rate = 2.0
    return lambda x: getattr(model, "ra" + "te") * x[0], lambda: setattr(model, "rate", 3.0)


def an_entry():
    options = {"weights": {"a": 2.0}}
    return lambda x: options["weights"]["a"] * x[0], lambda: options["weights"].update(a=4.0)


def a_missing_entry():
    options = {}
    return lambda x: options.get("a", 1.0) * x[0], lambda: options.update(a=4.0)


def keywords():
    options = {"a": 2.0}
    return lambda x: (lambda a: a * x[0])(**options), lambda: options.update(a=4.0)


def an_array():
    data = np.arange(20000.0) / 20000
    return lambda x: np.mean((data - x[0]) ** 2) * x[1], lambda: data.__setitem__(-5, 900.0)


def a_view():
    data = np.arange(6.0)
    part = data[2:4]
    return lambda x: part @ x, lambda: data.fill(7)


def a_list_of_arrays():
    rows = [np.ones(2), np.ones(2)]
    return lambda x: np.sum(np.array(rows) @ x), lambda: rows[1].fill(3)


def a_longer_list():
    weights = [1.0, 2.0]
    return lambda x: sum(w * x[0] for w in weights), lambda: weights.append(4.0)


def a_default():
    weights = np.ones(2)
    return lambda x, w=weights: w @ x, lambda: weights.fill(2)


def a_partial():
    weights = np.ones(2)
    return functools.partial(np.dot, weights), lambda: weights.fill(2)


def a_table():
    table = pd.DataFrame({"w": [1.0, 2.0], "name": ["a", "b"]})
    return lambda x: table["w"].to_numpy() @ x, lambda: table.__setitem__("w", [5.0, 6.0])


def a_librarys_object():
    spline = interpolate.CubicSpline([0, 1, 2, 3], [0, 1, 4, 9])
    return lambda x: spline(1.5) * x[0], lambda: spline.c.__imul__(2)


def an_arm_not_taken():
    options = {"a": 2.0}
    return lambda x: x[0] if x[1] > 1.4 else options["a"] * x[1], lambda: options.update(a=4.0)


def a_wrapped_function():
    options = {"a": 2.0}
    g = ad.DifferentiateWith(lambda z: options["a"] * z**2, QUICK)
    return lambda x: g(x).sum(), lambda: options.update(a=4.0)


def the_edge_of_a_buffer():
    buffer = np.ones(3)

    def f(x):
        buffer[1:] = x
        return np.prod(buffer)

    return f, lambda: buffer.__setitem__(0, 4.0)


def a_cached_result():
    weights = functools.cache(np.ones)
    return lambda x: weights(2) @ x, lambda: weights(2).fill(3)


def a_length():
    class Series:
        def __len__(self):
            return int(SCALE)

    series = Series()
    return lambda x: len(series) * x[0], lambda: globals().update(SCALE=SCALE + 1)


def the_environment():
    return lambda x: len(os.environ.get("ANYDIFF_TEST", "")) * x[0], lambda: os.environ.update(
        ANYDIFF_TEST="on"
    )


def a_nested_derivative():
    options = {"a": 2.0}
    return lambda x: ad.derivative(lambda t: options["a"] * t**2 * x[0], QUICK, x[1]), lambda: options.update(
        a=4.0
    )


CHANGES = [
    *(a_cached_result, a_length, the_environment, a_nested_derivative),
    *(a_closure, a_global, a_function, an_attribute, a_class_attribute, a_slot, an_entry, a_missing_entry),
    *(keywords, an_array, a_view, a_list_of_arrays, a_longer_list, a_default, a_partial, a_table),
    *(a_librarys_object, an_arm_not_taken, a_wrapped_function, the_edge_of_a_buffer),
]


@pytest.mark.parametrize("case", CHANGES)
def test_a_change_is_noticed_and_compiled_anew(case, monkeypatch):
    monkeypatch.setenv("ANYDIFF_TEST", "")
    f, change = case()
    counted = Counted(f, [0.7, 1.5])
    counted.check(X)
    assert not counted.runs
    change()
    counted.check(X)
    assert counted.runs
    counted.runs.clear()
    counted.check([0.1, 0.2])
    assert counted.is_compiled and not counted.runs


def test_numpy_code_that_calls_jax_is_watched_too():
    weights = np.ones(2)
    gradient = ad.prepare(ad.gradient, lambda x: jnp.sum(weights * x), ad.Jax(), np.ones(2))
    weights[0] = 3
    np.testing.assert_array_equal(gradient(np.ones(2)), [3, 1])
    with pytest.warns(ad.PerformanceWarning, match="random"):
        gradient = ad.prepare(ad.gradient, lambda x: jnp.sum(np.random.rand(2) * x), ad.Jax(), np.ones(2))
    assert gradient(np.ones(2))[0] != gradient(np.ones(2))[0]


def test_compile_true_freezes():
    f, change = a_closure()
    gradient = ad.prepare(ad.gradient, f, ad.CasADi(compile=True), np.ones(2))
    change()
    np.testing.assert_array_equal(gradient(np.ones(2)), [4, 4])
    slope = ad.prepare(ad.derivative, lambda t: t**2 if t > 0 else t ** int(-t), ad.CasADi(compile=True), 1.0)
    assert [slope(t) for t in (3.0, -1.5, -3.0)] == [6, 1, 27]


class Filter:
    """It counts its calls, keeps a history and uses attributes as scratch, none of which its result depends on."""

    def __init__(self):
        self.calls, self.history, self.counts, self.work = 0, [], {"f": 0}, np.empty(2)
        self.options = {"gain": 0.5, "iteration": 0}

    def __call__(self, x):
        self.calls += 1
        self.counts["f"] += 1
        self.state = np.ones(2)
        for _ in range(3):
            self.work[:] = self.state * x
            self.state = self.options["gain"] * self.work + 1
        self.history.append(self.state[0])
        return self.state @ self.state


def test_what_it_only_writes_does_not_keep_it_from_compiling():
    counted = Counted(model := Filter(), X)
    assert type(model.history[0]) is np.float64 and type(model.state) is np.ndarray
    for model.options["iteration"] in range(3):
        counted.check([0.2, 0.4])
    assert counted.is_compiled and not counted.runs


@over([QUICK, ad.Auto()])
def test_a_first_call_may_set_something_up(backend):
    cache = types.SimpleNamespace(matrix=None)

    def f(x):
        if cache.matrix is None:
            cache.matrix = np.array([[2.0, 1.0], [0.0, 3.0]])
        return x @ cache.matrix @ x

    counted = Counted(f, X, backend=backend)
    for _ in range(3):
        counted.check(X)
    assert counted.is_compiled and len(counted.runs) == 1


def a_counter():
    state = types.SimpleNamespace(n=0)

    def f(x):
        state.n += 1
        return state.n * x[0]

    return f


def a_warm_start():
    last = [1.0]

    def f(x):
        last[0] = 0.5 * last[0] + x[0]
        return last[0] * x[1]

    return f


def an_accumulator():
    total = np.zeros(2)

    def f(x):
        total[:] += x
        return total @ x

    return f


def a_generator():
    generator = np.random.default_rng(0)
    return lambda x: generator.normal(size=2) @ x


def global_draws():
    np.random.seed(0)
    random.seed(0)
    return lambda x: np.random.rand() * x[0] + random.random() * x[1]


def batches():
    numbers = iter(range(1, 100))
    return lambda x: next(numbers) * x[0]


@over([QUICK, ad.Auto()])
@pytest.mark.parametrize(
    "case", [a_counter, a_warm_start, an_accumulator, a_generator, global_draws, batches]
)
def test_state_and_randomness_are_neither_frozen_nor_refused(case, backend):
    points = np.array([X, X, [0.1, 0.2], [2.0, 1.0]])
    expected = [*map(case(), points)]
    with pytest.warns(ad.PerformanceWarning, match=r"uncompiled.* at test_outside_reads.py") as caught:
        prepared = ad.prepare(ad.value_and_gradient, case(), backend)
        values = [prepared(x)[0] for x in points]
    np.testing.assert_allclose(values, expected, rtol=1e-14)
    assert len(caught) == 1


@pytest.mark.parametrize("draw", [lambda: np.random.default_rng().random(), lambda: time.perf_counter()])
def test_the_clock_and_fresh_generators_are_not_frozen(draw):
    with pytest.warns(ad.PerformanceWarning, match=r"it calls `\w+` at test_outside_reads.py"):
        derivative = ad.prepare(ad.derivative, lambda t: t * draw(), QUICK, 1.0)
    assert derivative(1.0) != derivative(1.0)


def test_a_generator_that_it_seeds_itself_is_compiled():
    counted = Counted(lambda x: np.random.default_rng(3).normal(size=2) @ x**2, X)
    counted.check([0.1, 0.2])
    assert counted.is_compiled and not counted.runs


def test_a_value_that_keeps_changing_is_named():
    options = {"rate": 0.0}
    derivative = ad.prepare(ad.derivative, lambda t: options["rate"] * t, QUICK, 1.0)
    with pytest.warns(ad.PerformanceWarning, match=r"`rate` \(read at test_outside_reads.py:\d+\) keeps"):
        for options["rate"] in range(1, 12):
            assert derivative(1.0) == options["rate"]


@over([QUICK, ad.Jax()])
def test_tables_among_the_arguments_are_compiled_and_watched(backend):
    def f(x, table, weights):
        return np.sum(weights.to_numpy() * (table["y"].to_numpy() - x[0] * table.t.values) ** 2) * x[1]

    table, weights = pd.DataFrame({"t": [1.0, 2.0], "y": [3.0, 5.0]}), pd.Series([1.0, 2.0])
    counted = Counted(f, X, table, weights, backend=backend)
    counted.check([0.1, 0.2], table, weights)
    assert counted.is_compiled and not counted.runs
    table.loc[1, "y"] = 9.0
    counted.check(X, table, weights)
    counted.check(X, table, 2 * weights)


def test_data_may_change_without_a_recording_unless_compiled_code_needs_them():
    counted = Counted(lambda x, data, k: np.sum(x[0] * data**2) * k, X, np.ones(3), 2.0)
    counted.check(X, np.arange(3.0), 5.0)
    assert not counted.runs
    counted = Counted(lambda x, data: pd.Series(data).rolling(2).mean().iloc[-1] * x[0], X, np.ones(3))
    counted.check([0.1, 0.2], np.ones(3))
    assert counted.is_compiled and not counted.runs
    counted.check(X, np.arange(3.0))


def test_a_context_variable_is_watched():
    weight = contextvars.ContextVar("weight", default=1.0)
    counted = Counted(lambda x: weight.get() * x @ x, [1.0, 2.0])
    weight.set(3.0)
    counted.check([1.0, 2.0])
