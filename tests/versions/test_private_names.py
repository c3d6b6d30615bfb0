"""Each extension keeps its framework's private names in one file, and does without any that is gone."""

import ast
import importlib
import re
import subprocess
import sys
from pathlib import Path

import autograd
import autograd.numpy as anp
import numpy as np
import pytest

import anydiff as ad

HERE = Path(__file__).parent
frameworks = pytest.mark.parametrize(
    "name", ["jax", pytest.param("torch", marks=pytest.mark.torch), "autograd"]
)
PRIVATE = re.compile(
    r"(jax|torch|forward_ad|anp|autograd)(\.\w+)*\._(?!_)|jaxlib|(jax|torch)\..*experimental"
    r"|autograd\.(core|tracer|util|builtins|numpy\.numpy_)"
)
REFUSED_WITHOUT_ANY = {
    "jax": set(),
    "torch": set(),
    "autograd": {"gradient", "prepared", "hessian", "host", "inner", "loop"},  # Those that take reverse mode.
}


@frameworks
def test_the_framework_has_every_private_name(name):
    ad.prepare(ad.gradient, lambda x: x * x, name, 1.0)
    found = importlib.import_module(f"anydiff_{name}._internals").names.found
    assert found and [private for private in found if not found[private]] == []


def dotted_names(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute):
            yield ast.unparse(node)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("name", ["jax", "torch", "autograd"])
def test_no_other_file_uses_a_private_name(name):
    files = (HERE.parents[1] / "ext" / f"anydiff_{name}").rglob("*.py")
    sources = {file.name: file.read_text() for file in files if file.name != "_internals.py"}
    assert [(file, n) for file in sources for n in dotted_names(sources[file]) if PRIVATE.match(n)] == []


@pytest.mark.skipif(sys.platform == "win32", reason="It forks.")
@frameworks
def test_without_any_of_them_a_result_is_right_or_its_feature_is_refused(name):
    done = subprocess.run(
        [sys.executable, HERE / "lacking.py", name], capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stderr
    assert {line.partition(" | ")[0] for line in done.stdout.splitlines()} == REFUSED_WITHOUT_ANY[name]


def test_a_refusal_names_what_is_missing_and_the_version():
    from anydiff.extend import Internals

    names = Internals("numpy", "9.9")
    assert names.find("numpy:linalg.norm") is np.linalg.norm and names.find("numpy.gone:x", 1) == 1
    with pytest.raises(
        ad.BackendUnavailableError, match=r"Folding needs `numpy\._fold`, which numpy 9\.9 lacks"
    ):
        names.require("numpy:_fold", "Folding")(1)


def test_an_autograd_box_still_has_its_three_fields():
    def f(x):
        y = anp.sin(x)
        assert (y._value, y._trace, [*y._node.parents]) == (np.sin(2.0), x._trace, [x._node])
        assert type(y._trace) is int
        return y

    assert autograd.grad(f)(2.0) == np.cos(2.0)


def test_jax_still_has_the_quick_ways_into_compiled_code():
    import jax
    from jax.extend.core import Primitive
    from jax.interpreters import mlir

    from anydiff_jax import _internals

    compiled = jax.jit(lambda x: x + 1).lower(1.0).compile()
    compiled(1.0)
    entry = _internals.entry_of(compiled)
    assert entry is not None and entry(2.0) == 3

    platforms, identity = [], Primitive("identity")
    identity.def_abstract_eval(lambda x: x)
    mlir.register_lowering(identity, lambda ctx, x: platforms.append(_internals.only_platform(ctx)) or [x])
    with jax.default_device(jax.devices("cpu")[0]):
        jax.jit(identity.bind).lower(1.0)
    assert platforms == ["cpu"]


@pytest.mark.torch
def test_torch_still_has_the_names_that_are_looked_up_late():
    import torch

    from anydiff_torch import _internals

    assert _internals.trace_graph(torch.sin, [torch.zeros(())])(torch.ones(())) == torch.ones(()).sin()
    assert list(vars(torch.nn.Linear(1, 1))["_parameters"]) == ["weight", "bias"]
    assert type(_internals.bare_apply(_internals._Probe)) is type(len)  # It is torch's compiled one.
