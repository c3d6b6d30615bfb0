"""What users stored with a released version opens and works. New pickles name only public things."""

import json
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest
import store
import stored_functions as functions
import torch

import anydiff as ad
from support import EXACT, close

X = np.array([3.0, 4.0])
V1 = Path(__file__).parent / "v1"


@pytest.fixture(params=["version 1", "today"])
def opened(request):
    def open_(name):
        if request.param == "version 1":
            return pickle.loads((V1 / f"{name}.pickle").read_bytes())
        value = (error := store.error(), str(error)) if name == "error" else getattr(store, name)()
        if name == "error":
            error.__traceback__ = None  # Dask, once imported, has pickle store tracebacks too.
        stored = pickle.dumps(value)
        words = [word for _, word, _ in pickletools.genops(stored) if isinstance(word, str)]
        assert [word for word in words if word.startswith("anydiff") and "._" in word] == []
        return pickle.loads(stored)

    return open_


def test_specs_open_and_are_written_as_before():
    specs = json.loads((V1 / "specs.json").read_text())
    assert {name: ad.backend(spec) for name, spec in specs.items()} == store.backends()
    assert json.loads(json.dumps({name: b.to_dict() for name, b in store.backends().items()})) == specs


def test_backends_open(opened):
    backends = opened("backends")
    assert backends == store.backends()
    for backend in backends.values():
        np.testing.assert_allclose(ad.derivative(functions.cube, backend, 2.0), 12, rtol=1e-6)


def test_wrappers_open(opened):
    for name, wrapper in opened("wrappers").items():
        for host in EXACT:
            close(ad.derivative(wrapper, host, 4.0), 0.25 if name == "implicit" else 48)


def test_prepared_operators_open(opened):
    prepared = opened("prepared")
    close(prepared["gradient"](X), 6 * X**2)
    (value, gradient), aux = prepared["aux"](X)
    assert (value, aux) == (91, {"size": 2})
    close(gradient, 3 * X**2)
    close(prepared["hvp"](X, X), 6 * X**2)
    close(prepared["hessian"](X), np.diag(6 * X))
    close(prepared["pushforward"](X, X), 273)
    close(prepared["pullback"](X, 2.0), 6 * X**2)
    close([prepared["derivative"](2.0), prepared["second_derivative"](3.0)], [12, 18])
    close(prepared["sparse"](X).toarray(), [[4, 3]])
    assert prepared["sparse"].pattern.nnz == 2
    assert prepared["tree"](functions.tree())["pair"] == (5, 4)
    close(prepared["module"](torch.nn.Linear(2, 1), torch.ones(2))["weight"], [[1, 1]])
    with pytest.raises(ad.PreparationMismatchError, match=r"prepared: float64\[2\]"):
        prepared["gradient"](np.ones(3))


def test_an_error_opens(opened):
    error, text = opened("error")
    assert type(error) is ad.UnsupportedOutputError and str(error) == text
    assert (error.path, error.backend) == ((1, "status"), ad.FiniteDiff())
