import gc
import itertools
import multiprocessing
import pickle
import sys
import tracemalloc
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import anydiff as ad
from support import BACKENDS, EXACT, close, over

X = np.array([1.0, 2.0])


def cubes(x, scale=1.0):
    return scale * (x**3).sum()


@ad.custom_rule
def square(x):
    return x**2


@square.def_pullback
def _(x, y, dy):
    return 2 * x * dy


def ruled(x):
    return (square(x) * x).sum()


@over(BACKENDS, "host")
@over([ad.Jax(compile=True), ad.Torch(), ad.Autograd()], "inner")
def test_eight_threads_share_one_prepared_operator_and_one_wrapper(host, inner):
    g = ad.DifferentiateWith(cubes, inner)
    product = ad.prepare(ad.hvp, lambda x, scale: g(x) * scale, host, X, X, 1.0)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda k: product(X + k, X, float(k)), range(32)))
    close(results, [6 * k * (X + k) * X for k in range(32)], host, order=2)


@over(EXACT)
def test_threads_may_take_forward_mode_at_once(backend):
    forward = type(backend)(mode="forward")
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda k: ad.pushforward(cubes, forward, X + k, X), range(64)))
    close(results, [3 * (X + k) ** 2 @ X for k in range(64)])


def in_worker(prepared, wrapper, backend):
    try:
        ad.gradient(lambda x: "text", backend, X)
    except ad.DifferentiationError as error:
        return prepared(2 * X), ad.gradient(wrapper, backend, X), error


@pytest.mark.torch
def test_prepared_operators_wrappers_backends_and_errors_cross_processes():
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        for backend in BACKENDS:
            prepared, wrapper = (
                ad.prepare(ad.gradient, ruled, backend, X),
                ad.DifferentiateWith(cubes, "autograd"),
            )
            first, second, error = pool.submit(in_worker, prepared, wrapper, backend).result()
            close([first, second], [12 * X**2, 3 * X**2], backend)
            assert type(error) is ad.UnsupportedOutputError and error.backend == backend
    assert pickle.loads(pickle.dumps(square)) is square


def growth(run, times):
    """How many of Python's memory blocks are left behind for each run."""
    counts = []
    for _ in range(2):
        for _ in range(times):
            run()
        gc.collect()
        counts.append(sys.getallocatedblocks())
    return (counts[1] - counts[0]) / times


@over([*EXACT, ad.FiniteDiff("central")])
def test_calls_leave_nothing_behind(backend):
    grad = ad.prepare(ad.gradient, ruled, backend, X)
    # JAX's own caches take some hundreds of blocks, over the first few thousand calls.
    assert growth(lambda: grad(X), 2000) < 0.5


@over(BACKENDS)
@pytest.mark.parametrize("make", [np.array, jnp.array])
def test_a_dropped_preparation_does_not_wait_for_the_collector(backend, make):
    """Python does not see how large compiled code is, so a cycle around it would let it pile up."""

    def f(x):
        return cubes(x)

    alive = weakref.ref(f)
    gc.disable()
    try:
        ad.prepare(ad.gradient, f, backend, make(X))(make(X))
        del f
        assert alive() is None
    finally:
        gc.enable()


@over([*EXACT, ad.Sparse(ad.Autograd())])
def test_ten_times_the_size_takes_no_more_calls_and_memory_in_proportion(backend):
    """Python's calls stand in for time, which no test measures."""

    def cost(size):
        x, calls = np.linspace(1, 2, size), itertools.count()
        op = ad.hessian if backend.name == "sparse" else ad.gradient
        derivative = ad.prepare(op, cubes, backend, x)
        derivative(x)
        tracemalloc.start()
        sys.setprofile(lambda *event: next(calls))
        try:
            derivative(x)
            return next(calls), tracemalloc.get_traced_memory()[1]
        finally:
            sys.setprofile(None)
            tracemalloc.stop()

    (calls, peak), (more_calls, higher_peak) = cost(20_000), cost(200_000)
    assert more_calls <= 1.2 * calls
    assert higher_peak <= 10.5 * peak


@over(BACKENDS)
def test_a_dropped_preparation_frees_its_function_and_its_data(backend):
    data = np.ones(2)

    def f(x, scale=data):
        return ad.DifferentiateWith(cubes, "torch")(x * scale)

    alive = weakref.ref(f)
    ad.prepare(ad.gradient, f, backend, X)(X)
    del f
    gc.collect()
    assert alive() is None


def test_a_graph_through_a_rule_is_freed_without_the_collector():
    gc.disable()
    try:
        for g in (
            square,
            ad.DifferentiateWith(lambda x: x**2, "autograd"),
            ad.implicit(np.square, lambda y, p: y - p**2),
        ):
            x = torch.tensor(X, requires_grad=True)
            y = g(x)
            y.sum().backward()
            alive = weakref.ref(y)
            del y
            assert alive() is None
    finally:
        gc.enable()


@over(EXACT, "host")
def test_an_interrupt_inside_a_wrapped_function_reaches_the_caller(host):
    def box(x):
        if x[0] > 5:
            raise KeyboardInterrupt
        return cubes(x)

    grad = ad.prepare(ad.gradient, ad.DifferentiateWith(box, "torch"), host, X)
    with pytest.raises(KeyboardInterrupt):
        grad(X + 10)
    close(grad(X), 3 * X**2)
    assert torch.is_grad_enabled() and jnp.ones(1).dtype == "float32"


@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor")  # Dynamo reads it at every graph break.
def test_operators_work_inside_torch_compile():
    grad = ad.prepare(ad.gradient, cubes, ad.Torch(), torch.tensor(X))
    step = torch.compile(lambda x: grad(x) + ad.gradient(cubes, ad.Jax(), x), backend="eager")
    close(step(torch.tensor(X)), 6 * X**2)
