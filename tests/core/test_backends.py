import dataclasses
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

import anydiff as ad
from support import BACKENDS, close, opaque, over

X = np.array([1.0, 2.0])
CONFIGS = [*BACKENDS, ad.Auto(), ad.Jax("forward", True), ad.SecondOrder(ad.FiniteDiff("central"), "torch")]


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


@over(CONFIGS)
def test_a_backend_is_a_frozen_value_that_survives_json_and_pickle(backend):
    assert ad.backend(json.loads(json.dumps(backend.to_dict()))) == backend
    assert hash(pickle.loads(pickle.dumps(backend))) == hash(backend)
    with pytest.raises(dataclasses.FrozenInstanceError):
        backend.mode = "forward"


def test_specs_leave_out_defaults_and_forgive_spelling():
    assert ad.Jax(mode="forward").to_dict() == {"name": "jax", "mode": "forward"}
    assert ad.backend("PyTorch") == ad.Torch()


@pytest.mark.parametrize(
    ("spec", "nearest"),
    [
        ("jxa", "jax"),
        ({"name": "jax", "mdoe": "forward"}, "mode"),
        ({"name": "torch", "mode": "froward"}, "forward"),
    ],
)
def test_a_misspelling_gets_the_nearest_name(spec, nearest):
    with pytest.raises(ad.BackendConfigError, match=f"Did you mean '{nearest}'"):
        ad.backend(spec)


def test_importing_and_configuring_imports_no_framework():
    code = """
import sys, anydiff as ad
ad.Jax(), ad.Torch(), ad.Autograd(), ad.Auto(), ad.available_backends()
ad.gradient(lambda x: x * x, "finitediff", 1.0)
print(sorted({"jax", "torch", "autograd", "scipy"} & set(sys.modules)))"""
    assert python(code) == "[]\n"


def test_a_missing_framework_gives_the_install_command():
    code = """
import sys, runpy
sys.modules["torch"] = None
import anydiff as ad
try:
    ad.gradient(abs, "torch", 1.0)
except ImportError as error:
    print(type(error).__name__, error)
runpy.run_module("anydiff", run_name="__main__")"""
    error, listing = python(code).split("\nanydiff ")
    assert error.startswith("BackendUnavailableError") and 'pip install "anydiff[torch]"' in error
    assert 'not installed: pip install "anydiff[torch]"' in listing and "jax 0." in listing


def test_auto_takes_an_exact_backend_that_can_run_the_function(prepared):
    def f(x):
        return torch.sin(x).sum()

    grad = ad.prepare(ad.gradient, f, ad.Auto(), X)(X) if prepared else ad.gradient(f, ad.Auto(), X)
    close(grad, np.cos(X))
    report = ad.explain(ad.gradient, f, ad.Auto(), X)
    assert report.backend == ad.Torch() and "Autograd(), which cannot run it" in str(report)
    close(ad.gradient(ad.DifferentiateWith(f, ad.Auto()), ad.Autograd(), X), np.cos(X))


def test_auto_takes_differences_only_with_a_warning_that_says_why(prepared):
    def f(x):
        return (opaque(x) ** 2).sum()

    with pytest.warns(UserWarning, match=r"(?s)finite differences.*Jax\(\): .*support.py:\d+") as caught:
        grad = ad.prepare(ad.gradient, f, ad.Auto(), X)(X) if prepared else ad.gradient(f, ad.Auto(), X)
    assert len(caught) == 1
    close(grad, 2 * X, ad.FiniteDiff())


def test_auto_lets_the_functions_own_exception_through():
    with pytest.raises(KeyError):
        ad.gradient(lambda x: {}["missing"], ad.Auto(), X)
