"""A backend that cannot run says so in a structured error, and no other is affected."""

import os
import sys

import pytest
from processes import python

START = """
import warnings, numpy as np
warnings.simplefilter("error")
import anydiff as ad

def outcome(backend, x=np.array([1.0, 2.0])):
    try:
        return ad.gradient(lambda x: np.sum(x**3), backend, x).round(6).tolist()
    except ad.BackendUnavailableError as error:
        return str(error).splitlines()[0]
"""
RIGHT = "[3.0, 12.0]"
forks = pytest.mark.skipif(not sys.platform.startswith("linux"), reason="Only Linux forks safely.")


def with_path(folder):
    return {**os.environ, "PYTHONPATH": os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])}


def test_an_old_jax_is_refused_in_one_line_that_names_the_version(tmp_path):
    (tmp_path / "jax.py").write_text("__version__ = '0.7.2'\nclass Array: pass\n")
    (tmp_path / "torch.py").write_text("raise OSError('libtorch is damaged')\n")
    code = """
import jax, runpy
print(outcome("jax"), outcome("jax", jax.Array()), outcome("torch"), sep="\\n")
print(outcome("autograd"), outcome("finitediff"), outcome("auto"))
runpy.run_module("anydiff", run_name="__main__")"""
    named, by_array, damaged, others, *listing = python(START + code, env=with_path(tmp_path)).splitlines()
    assert named == by_array and "needs JAX 0.10.2 or later, but 0.7.2 is installed" in named
    assert "libtorch is damaged" in damaged
    assert others == " ".join([RIGHT] * 3)
    assert any(named in line for line in listing)


def test_the_version_that_is_asked_for_is_the_one_that_the_package_declares():
    from importlib.metadata import requires

    from anydiff_jax._backend import _OLDEST

    assert any(line.startswith(f"jax>={_OLDEST};") for line in requires("anydiff"))


def test_another_packages_broken_backends_fail_alone(tmp_path):
    (info := tmp_path / "other-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: other\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[anydiff.backends]\nearly = early:Early\nlate = late:Late\nwrong = late:np\nlost = nowhere:Lost\n"
    )
    source = """
import numpy as np
from anydiff.extend import Backend
class {0}(Backend):
    name = "{1}"
    @classmethod
    def load_framework(cls):
        raise AttributeError("no such thing")
"""
    (tmp_path / "early.py").write_text(source.format("Early", "early") + "raise RuntimeError('half way')\n")
    (tmp_path / "late.py").write_text(source.format("Late", "late"))
    code = """
for name in "early", "late", "wrong", "lost", "autograd", "finitediff", "auto":
    print(outcome(name))"""
    early, late, wrong, lost, *others = python(START + code, env=with_path(tmp_path)).splitlines()
    assert "half way" in early and "no such thing" in late and "'wrong' failed" in wrong and "nowhere" in lost
    assert others == [RIGHT] * 3


POOL = """
import multiprocessing
warnings.filterwarnings("ignore", ".*fork")

def in_a_fork(*jobs):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for job in jobs:
            print(pool.apply_async(job).get(100))
"""


@forks
def test_after_a_fork_auto_passes_over_jax_and_a_named_one_raises():
    code = """
import sys
sys.modules["torch"] = sys.modules["casadi"] = None
x, t = np.array([1.0, 2.0]), np.linspace(0, 1, 9)

def cubes(x):
    return np.sum(x**3)

def named():
    return outcome("jax")

def fit():
    return ad.scipy.curve_fit(lambda t, a, b: a * np.exp(b * t), t, 2 * np.exp(-t))[0].round(6).tolist()

def by_auto():
    return automatic(x).tolist()

def by_jax():
    try:
        return compiled(x)
    except ad.BackendUnavailableError as error:
        return str(error).splitlines()[0]

def wrapped():
    return ad.gradient(ad.DifferentiateWith(cubes, "auto"), "finitediff", x).round(6).tolist()

def by_sparse():
    return sparse(x).diagonal().tolist()

import jax
in_a_fork(named)  # Importing JAX starts nothing.
fit()
automatic, compiled = (ad.prepare(ad.gradient, cubes, backend, x) for backend in ("auto", "jax"))
sparse = ad.prepare(ad.hessian, cubes, ad.Sparse("auto"), x)
assert "Jax()" in repr(automatic) and "Jax()" in repr(sparse)
automatic(x), compiled(x)
in_a_fork(fit, by_auto, wrapped, by_sparse, named, by_jax)
print(by_jax().tolist())"""
    early, fit, by_auto, wrapped, sparse, named, by_jax, parent = python(START + POOL + code).splitlines()
    assert [early, by_auto, wrapped, parent] == [RIGHT] * 4
    assert (fit, sparse) == ("[2.0, -1.0]", "[6.0, 12.0]")
    assert named == by_jax and "forked after JAX had started" in named


@forks
@pytest.mark.parametrize("imported", [True, False], ids=["imported before", "imported after"])
def test_a_jax_that_the_user_started_before_the_fork_is_noticed(imported):
    code = f"""
import threading, time, warnings, jax
if {imported}:
    import anydiff
{POOL}
def named():
    if {imported}:  # Then it does not depend on the worker having a single thread.
        threading.Thread(target=time.sleep, args=(9,), daemon=True).start()
    exec({START!r}, scope := {{}})
    return scope["outcome"]("jax")

jax.numpy.ones(2).block_until_ready()
in_a_fork(named)"""
    assert "forked after JAX had started" in python(code)


@forks
@pytest.mark.torch
def test_torch_runs_after_a_fork_although_its_threads_are_gone():
    code = """
import torch
torch.set_num_threads(2)
x = np.ones(200_000)

def large():
    return ad.gradient(lambda x: np.sum(x**3), "torch", x).max(), torch.get_num_threads()

def with_an_accelerator():
    def refuse(*args):  # As torch does once a device's threads have run a backward pass.
        raise RuntimeError("Unable to handle autograd's threading")
    torch.autograd.grad = refuse
    return outcome("torch"), outcome("auto")

large()
in_a_fork(large)
in_a_fork(with_an_accelerator)"""
    large, refused = python(START + POOL + code).splitlines()
    assert large == "(np.float64(3.0), 2)"
    assert "torch cannot differentiate in this process" in refused and refused.endswith(f"{RIGHT})")
