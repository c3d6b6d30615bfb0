"""FiniteDiff as a value, and the steps of its fixed methods."""

import copy
import json
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from probed_functions import Watched
from scipy.optimize._numdiff import approx_derivative

import anydiff as ad


@pytest.mark.parametrize(
    "backend",
    [
        ad.ComplexStep(),
        ad.FiniteDiff(),
        ad.FiniteDiff("central", step=np.float32(0.5), progress=True),
        ad.FiniteDiff(bounds=(0, None)),
        ad.FiniteDiff(bounds=({"w": np.array([[0, -np.inf]]), 3: (1, None)}, 9)),
    ],
    ids=str,
)
def test_a_backend_survives_strict_json_and_pickle(backend):
    spec = json.loads(json.dumps(backend.to_dict(), allow_nan=False))
    assert {ad.backend(spec), pickle.loads(pickle.dumps(backend))} == {backend}


def test_defaults_are_left_out_of_a_spec():
    assert ad.FiniteDiff("forward").to_dict() == {"name": "finitediff", "method": "forward"}


def test_bounds_are_copied_and_compare_by_value():
    lower = np.zeros(2)
    backend = ad.FiniteDiff(bounds=(lower, None))
    lower += 1
    assert backend == ad.FiniteDiff(bounds=[[0, 0], np.inf]) != ad.FiniteDiff(bounds=(lower, None))


def test_an_executor_compares_by_identity_and_stays_in_its_process():
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        backend = ad.FiniteDiff(executor=one)
        assert len({backend, copy.deepcopy(backend), ad.FiniteDiff(executor=one)}) == 1
        assert backend != ad.FiniteDiff(executor=other)
        for export in (pickle.dumps, ad.FiniteDiff.to_dict):
            with pytest.raises(ad.BackendConfigError, match="executor"):
                export(backend)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *(("method", value) for value in ("centrl", None)),
        *(("step", value) for value in (0, -1, np.nan, np.inf, "1e-3", True)),
        *(("bounds", value) for value in (0, (0, 1, 2), (1, 0), (np.nan, 1), ("low", 1), "01")),
        *(("executor", value) for value in (4, ThreadPoolExecutor)),
        ("progress", "yes"),
    ],
)
def test_a_bad_option_is_refused(option, value):
    with pytest.raises(ad.BackendConfigError, match=option[:5]):
        ad.FiniteDiff(**{option: value})


def test_a_bar_without_tqdm_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    with pytest.raises(ad.BackendUnavailableError, match="pip install tqdm"):
        ad.derivative(np.sin, ad.FiniteDiff(progress=True), 1.0)


@pytest.mark.parametrize(("method", "peer"), [("forward", "2-point"), ("central", "3-point")])
def test_fixed_methods_match_scipy_in_value_and_in_evaluations(method, peer):
    x, ours, theirs = np.linspace(0, 3, 7), Watched(np.cumprod), Watched(np.cumprod)
    expected = approx_derivative(theirs, x + 0.5, method=peer)
    np.testing.assert_allclose(ad.jacobian(ours, ad.FiniteDiff(method), x + 0.5), expected, rtol=1e-9)
    assert len(ours.points) == len(theirs.points)


@pytest.mark.parametrize(("method", "first", "second"), [("forward", 315.25, 63), ("central", 300.25, 60)])
def test_a_step_is_absolute(method, first, second):
    backend = ad.FiniteDiff(method, step=0.5)
    result = ad.value_derivative_and_second_derivative(lambda x: x**3, backend, 10.0)
    assert result == (1000, first, second)


def test_a_step_that_is_lost_in_rounding_is_refused():
    with pytest.raises(ad.BackendConfigError, match=r"rounding of x\[1\]"):
        ad.gradient(np.sum, ad.FiniteDiff("central", step=1e-9), np.array([1, 1e9]))
