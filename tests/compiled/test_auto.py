"""`Auto` chooses from the recorded program, and a long preparation can be watched and ended."""

import io
import pickle
import subprocess
import sys
import time

import numpy as np
import pytest
from counting import differences

import anydiff as ad
import programs
import state_space


@pytest.mark.parametrize(("program", "turns", "chosen"), [("garch", 100, "CasADi"), ("heat", 100, "Jax")])
def test_scalars_go_to_casadi_and_large_arrays_to_jax(program, turns, chosen):
    f, x, args = getattr(programs, program)(turns)
    gradient = ad.prepare(ad.gradient, f, ad.Auto(), x, *args)
    assert f"by {chosen}(), through Auto()" in repr(gradient) and repr(gradient).endswith(", compiled>")
    np.testing.assert_allclose(
        gradient(1.01 * x, *args), ad.gradient(f, "autograd", 1.01 * x, *args), atol=1e-10
    )


def test_it_starts_no_framework_that_it_will_not_use():
    script = """
import sys, warnings, numpy as np, scipy.optimize, anydiff as ad
started = lambda: sorted({"autograd", "casadi", "jax", "torch"} & {*sys.modules})
ad.prepare(ad.gradient, scipy.optimize.rosen, ad.Auto(), np.ones(3))
assert started() == ["casadi"], started()
with warnings.catch_warnings(action="ignore"):
    ad.gradient(lambda x: np.frombuffer(x.tobytes()).sum(), ad.Auto(), np.ones(3))
assert not {"jax", "torch"} & {*started()}, started()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_among_limits_the_choice():
    auto = ad.Auto(among=["autograd", {"name": "jax", "mode": "forward"}])
    assert ad.backend(auto.to_dict()) == pickle.loads(pickle.dumps(auto)) == auto
    assert ad.Auto().to_dict() == {"name": "auto"}
    assert "by Jax(mode='forward')" in repr(ad.prepare(ad.derivative, np.sin, auto, 1.0))
    assert ad.explain(ad.derivative, np.sin, auto, 1.0).backend == ad.Autograd()

    def opaque(t):
        return np.frombuffer(np.asarray(t).tobytes())[0] ** 2

    with pytest.raises(ad.UntraceableError, match="Add FiniteDiff"):
        ad.derivative(opaque, auto, 3.0)
    with pytest.warns(UserWarning, match="finite differences"):
        assert ad.derivative(opaque, ad.Auto(among=["autograd", "fd"]), 3.0) == pytest.approx(6)
    assert ad.derivative(opaque, ad.Auto(among=["fd"]), 3.0) == pytest.approx(6)


@pytest.mark.parametrize("among", [[], "jax", ["auto"], ["jacks"]])
def test_a_wrong_among_is_refused(among):
    with pytest.raises(ad.BackendConfigError):
        ad.Auto(among=among)


def test_a_solve_compiles_only_once_that_has_paid(monkeypatch):
    compilations, jit = [], ad.Jax.jit
    monkeypatch.setattr(ad.Jax, "jit", lambda self, f: compilations.append(f) or jit(self, f))
    auto = ad.Auto(among=["jax", "autograd"])
    found = ad.scipy.minimize(lambda x: np.sum((x - 1) ** 2), np.zeros(3), backend=auto)
    assert not compilations and found.x == pytest.approx(1)

    def slow(x):
        time.sleep(0.1)
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    found = ad.scipy.minimize(slow, np.zeros(3), backend=auto)
    assert len(compilations) == 1 and found.x == pytest.approx(1, abs=1e-5)


def test_a_long_preparation_shows_its_progress_and_can_be_interrupted(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    def f(x):
        while "recording" not in terminal.getvalue():
            time.sleep(0.01)
        raise KeyboardInterrupt

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr("anydiff._calls.progress._DELAY", 0)
    with pytest.raises(KeyboardInterrupt):
        ad.prepare(ad.derivative, f, ad.Auto(), 1.0)
    assert "Preparing `f`: recording a run" in terminal.getvalue()


def test_the_state_space_example_finds_the_mode_and_samples_around_it():
    model, mode, samples = state_space.main(length=150, draws=300)
    np.testing.assert_allclose(differences(model.energy, mode), 0, atol=1e-4)
    assert np.all(abs(samples.mean(axis=0) - mode) < 2 * samples.std(axis=0))
