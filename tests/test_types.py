"""What a user's mypy makes of the public names."""

import re
import subprocess
import sys

USER = """
from collections.abc import Callable
from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import anydiff as ad

Array = NDArray[np.float64]


def loss(x: Array, scale: float = 1.0) -> float:
    return scale * float(x @ x)


def use(x: Array, tree: dict[str, Array], backend: ad.BackendSpec, model: Callable[[int], int], flag: bool) -> None:
    assert_type(ad.gradient(loss, backend, x, 2.0), Array)
    assert_type(ad.gradient(lambda p: p["w"].sum(), "jax", tree, kwargs={}), dict[str, Array])
    assert_type(ad.gradient(abs, ad.Jax(), 1.0, has_aux=True), tuple[float, Any])
    assert_type(ad.gradient(loss, backend, x, has_aux=flag), Any)
    assert_type(ad.gradient(loss, backend, [1.0, 2.0]), Any)
    assert_type(ad.gradient(loss, backend, model), Any)
    assert_type(ad.value_and_gradient(loss, backend, x)[1], Array)
    assert_type(ad.hvp(loss, backend, x, x, batched=True), Array)
    assert_type(ad.value_and_pullback(loss, backend, x, 1.0)[1], Array)
    grad: ad.Prepared = ad.prepare(ad.gradient, abs, ad.Jax(mode="forward"), 1.0)
    at: ad.Linearization = ad.linearize(loss, backend, x)
    at.pullback(x, batched=True)

    forced = ad.DifferentiateWith(loss, "finitediff")
    ruled = ad.custom_rule(portable=True)(loss)
    solved = ad.implicit(loss, lambda y, p: y)
    assert_type((forced(x, scale=2.0), ruled(x), ad.custom_rule(loss)(x), solved(x)), tuple[float, float, float, float])
    any_wrapper: ad.DifferentiateWith = forced
    assert_type(Model().energy(x), float)

    assert_type(ad.testing.compare(ad.gradient, forced, [backend], x, prepared=True).ok, bool)
    assert_type(ad.testing.benchmark(ad.gradient, loss, ["jax"], x).rows[0].seconds, float | None)
    ad.testing.check_rule(ruled, x)
    ad.scipy.minimize(loss, x, backend=backend)
    ad.scipy.jacobian_operator(loss, backend, x)

    forced(x, scale="two")  # wrong
    ruled()  # wrong
    solved(x, size=1)  # wrong
    Model().energy("x")  # wrong
    ad.Torch(mode="sideways")  # wrong
    ad.gradient(abs, 1.0, ad.Jax())  # wrong
    ad.gradient(abs, "jax", 1.0, has_aux="yes")  # wrong
    ad.gradient(loss, backend, x, batched=True)  # wrong
    ad.hvp(loss, backend, x)  # wrong
    ad.scipy.minimise  # wrong
    ad.gradiant  # wrong


class Model:
    @ad.custom_rule
    def energy(self, x: Array) -> float:
        return 0.0
"""


def test_a_users_mypy_checks_calls_and_knows_their_results(tmp_path):
    (tmp_path / "user.py").write_text(USER)
    skipped = "".join(
        f"[mypy-{name}.*]\nfollow_imports = skip\n" for name in ("torch", "jax", "scipy", "matplotlib")
    )
    (tmp_path / "mypy.ini").write_text(f"[mypy]\nstrict = true\nfollow_imports = silent\n{skipped}")
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "user.py"], cwd=tmp_path, capture_output=True, text=True
    )
    wrong = {str(n) for n, line in enumerate(USER.splitlines(), 1) if line.endswith("# wrong")}
    assert set(re.findall(r"user.py:(\d+): error", done.stdout)) == wrong, done.stdout
