"""Evaluations on threads, on processes and on a Dask cluster."""

import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import distributed
import numpy as np
import probed_functions as functions
import pytest

import anydiff as ad

X = np.array([0.5, 2.0, -1.5])


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(2) as pool:
        yield pool


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path_factory.mktemp("dask")),
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client.get_executor()


@pytest.fixture(params=["threads", "processes", "dask"])
def executor(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("method", ["adaptive", "central", "forward"])
def test_results_are_identical_to_the_serial_ones(executor, method):
    serial, parallel = ad.FiniteDiff(method), ad.FiniteDiff(method, executor=executor)
    for op, f, x in [
        (ad.jacobian, functions.at_edges, [1, 1e-3, 0.9999]),
        (ad.hessian, functions.coupled, X),
    ]:
        np.testing.assert_array_equal(op(f, parallel, x), op(f, serial, x))


def test_a_lambda_can_be_sent(executor):
    result = ad.gradient(lambda x, w: w @ x**2, ad.FiniteDiff("central", executor=executor), X, X)
    np.testing.assert_allclose(result, 2 * X**2)


def test_a_failure_is_raised_as_itself_and_names_its_coordinate(executor):
    with pytest.raises(KeyError, match="no such state") as caught:
        ad.gradient(functions.fails_in_third, ad.FiniteDiff(executor=executor), np.ones(4))
    assert "x[2]" in caught.value.__notes__[0]


def test_a_function_that_cannot_be_pickled_is_refused_with_advice(processes, monkeypatch):
    monkeypatch.setitem(sys.modules, "cloudpickle", None)
    backend = ad.FiniteDiff("central", executor=processes)
    with pytest.raises(ad.BackendConfigError, match="top level"):
        ad.gradient(lambda x: x @ x, backend, X)
    np.testing.assert_allclose(ad.gradient(functions.coupled, backend, X), functions.coupled_gradient(X))


@pytest.mark.parametrize("kind", ["processes", "dask"])
def test_constants_travel_once(kind, request, tmp_path, monkeypatch):
    backend = ad.FiniteDiff(executor=request.getfixturevalue(kind))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    constant = functions.Tracked(tmp_path, 1_500_000)
    np.testing.assert_allclose(ad.gradient(functions.with_constant, backend, X, constant), np.cos(X))
    assert constant.count("packed") == 1
    assert 1 <= constant.count("unpacked") <= 2
    assert not list(tmp_path.glob("anydiff-*"))


def test_killing_a_dask_worker_loses_nothing(dask, tmp_path):
    f, args = functions.kills_its_worker_once, (X, str(tmp_path / "killed"), os.getpid())
    expected = ad.gradient(f, ad.FiniteDiff(), *args)
    assert not (tmp_path / "killed").exists()
    np.testing.assert_array_equal(ad.gradient(f, ad.FiniteDiff(executor=dask), *args), expected)
    assert (tmp_path / "killed").exists()


def fail():
    raise KeyError("no such state")


def press_ctrl_c():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


@pytest.mark.parametrize(("event", "raised"), [(fail, KeyError), (press_ctrl_c, KeyboardInterrupt)])
def test_a_failure_or_ctrl_c_cancels_the_rest(event, raised):
    calls = []

    def f(x):
        calls.append(x)
        time.sleep(0.02)
        if len(calls) == 5:
            event()
        return np.sum(x)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with ThreadPoolExecutor(1) as pool, pytest.raises(raised):
            ad.gradient(f, ad.FiniteDiff(executor=pool), np.ones(50))
    finally:
        signal.signal(signal.SIGINT, handler)
    assert len(calls) < 50  # The first round alone has 200.


def test_nested_differences_do_not_wait_on_their_own_pool(threads):
    backend = ad.FiniteDiff("central", executor=threads)
    result = ad.jacobian(lambda x: ad.gradient(functions.coupled, backend, x), backend, X)
    np.testing.assert_allclose(result, functions.coupled_hessian(X), atol=1e-5)
