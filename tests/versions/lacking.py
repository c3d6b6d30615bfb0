"""Run as `lacking.py FRAMEWORK`: uses an extension while the framework lacks each private name in turn, and then all.

A name is deleted while the extension is imported, and then put back, since the framework needs it itself.
It prints each feature that was refused, with the name that was gone.
"""

import contextlib
import importlib
import os
import pkgutil
import sys
import traceback
import warnings
from unittest import mock

import numpy as np

X = np.array([0.5, 1.0, 1.5, 2.0, 2.5, 3.0])
FRAMEWORK = sys.argv[1]


@contextlib.contextmanager
def without(name):
    module, _, attributes = name.partition(":")
    path, _, last = attributes.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{path}")
    if (
        last in getattr(owner, "__dict__", ())
        and not hasattr(owner, "__getattr__")
        and FRAMEWORK != "autograd"
    ):
        value = vars(owner)[last]
        delattr(owner, last)
        yield
        setattr(owner, last, value)
    else:  # A member of a compiled class cannot be deleted, and autograd runs while the extension is imported.
        resolve = pkgutil.resolve_name
        with mock.patch("pkgutil.resolve_name", lambda n: resolve(f"{n}_gone" if n == name else n)):
            yield


def import_afresh():
    for module in [module for module in sys.modules if module.startswith("anydiff")]:
        del sys.modules[module]
    importlib.import_module(f"anydiff_{FRAMEWORK}._framework")
    return sys.modules[f"anydiff_{FRAMEWORK}._internals"].names.found


def features(ad):
    """Each with its right result."""

    def cubes(x):
        return ad.namespace(x).sum(x**3)

    def with_item(x):
        return cubes(x) * ad.stop_gradient(x)[1].item()

    def loop(x):
        for _ in range(140):
            x = x[::-1] * 1.0 + 0.01
        return cubes(x)

    backend = ad.backend(FRAMEWORK)
    forward = ad.backend({"name": FRAMEWORK, "mode": "forward"})
    outside, inside = ad.DifferentiateWith(cubes, "complexstep"), ad.DifferentiateWith(cubes, backend)
    yield "gradient", lambda: ad.gradient(with_item, backend, X), 3 * X**2
    yield "prepared", lambda: ad.prepare(ad.value_and_gradient, cubes, backend, X)(2 * X)[1], 12 * X**2
    yield "jacobian", lambda: ad.jacobian(lambda x: x**3, forward, X), np.diag(3 * X**2)
    yield "hessian", lambda: ad.hessian(cubes, backend, X), np.diag(6 * X)
    yield "host", lambda: ad.prepare(ad.gradient, lambda x: outside(x), backend, X)(X), 3 * X**2
    yield "inner", lambda: ad.gradient(inside, "autograd", X), 3 * X**2
    yield "loop", lambda: ad.prepare(ad.gradient, loop, backend, X)(X), 3 * (X + 1.4) ** 2
    yield "another backend", lambda: ad.gradient(outside, "finitediff", X), 3 * X**2
    if FRAMEWORK == "torch":
        torch = sys.modules["torch"]
        yield "torch.func", lambda: torch.func.grad(outside)(torch.tensor(X)).numpy(), 3 * X**2
        yield "a tensor", lambda: ad.gradient(cubes, "finitediff", torch.tensor(X)).numpy(), 3 * X**2


def use_without(label, names):
    with contextlib.ExitStack() as stack:
        for name in names:
            stack.enter_context(without(name))
        found = import_afresh()
    assert not any(found.get(name) for name in names), names
    ad = importlib.import_module("anydiff")
    for feature, compute, expected in features(ad):
        try:
            np.testing.assert_allclose(compute(), expected, rtol=1e-7, err_msg=f"{feature} without {label}")
        except ad.BackendUnavailableError:
            print(f"{feature} | {label}", flush=True)


def in_a_child(*arguments):
    """So that each case meets a fresh extension, but the framework is imported once."""
    if (child := os.fork()) == 0:
        try:
            use_without(*arguments)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, arguments


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    importlib.import_module("autograd.numpy")
    names = [name for name in import_afresh() if ":" in name]
    in_a_child("all", names[::-1])
    for name in names if "--each" in sys.argv else ():
        in_a_child(name, [name])
