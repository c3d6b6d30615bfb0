"""ComplexStep is exact where it holds, and refuses where it does not."""

import math
import warnings

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hard_functions import TWELVE
from probed_functions import coupled, coupled_gradient, coupled_hessian

import anydiff as ad

CS = ad.ComplexStep()
X = np.array([0.5, 1.0, -1.5])


@pytest.mark.parametrize("case", TWELVE, ids=str)
def test_it_is_exact_to_rounding(case):
    assert ad.derivative(case.function(), CS, case.x) == pytest.approx(case.derivative(), rel=1e-12, abs=0)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-14), ("float32", 1e-6)])
def test_it_keeps_the_precision_and_takes_directions_of_any_scale(dtype, tolerance):
    x = X.astype(dtype)
    gradient = ad.gradient(coupled, CS, x)
    assert gradient.dtype == dtype
    np.testing.assert_allclose(gradient, coupled_gradient(X), rtol=tolerance)
    for scale in (0, 1e-30, 1e30):
        np.testing.assert_allclose(
            ad.pushforward(np.exp, CS, x, scale * x), scale * X * np.exp(X), rtol=tolerance
        )


def test_constant_outputs_and_unused_entries_give_zeros():
    constant, square = ad.jacobian(lambda x: (1.0, x[0] ** 2), CS, X)
    np.testing.assert_array_equal([constant, square], [[0, 0, 0], [1, 0, 0]])


@pytest.mark.parametrize(
    "f", [lambda x: jnp.sum(jnp.sin(x)), lambda x: torch.sin(x).sum()], ids=["jax", "torch"]
)
def test_framework_functions_get_their_own_arrays(f):
    np.testing.assert_allclose(ad.gradient(f, CS, X), np.cos(X), rtol=1e-14)


def test_second_derivatives_difference_the_complex_step():
    np.testing.assert_allclose(ad.hessian(coupled, CS, X), coupled_hessian(X), atol=1e-11)


SPOILERS = {
    "abs": abs,
    "real": np.real,
    "conj": np.conj,
    "norm": lambda t: np.linalg.norm([t, 1]),
    "vdot": lambda t: np.vdot(t, t),
    "sign": lambda t: t * np.sign(t) + np.sign(t),
    "slight": lambda t: t + 1e-6 * abs(t),
    "float": float,
    "math": math.sin,
    "no complex loop": lambda t: np.arctan2(t, 1),
}


@pytest.mark.parametrize("spoil", SPOILERS.values(), ids=SPOILERS)
@pytest.mark.parametrize("action", ["error", "ignore"])
def test_a_function_that_is_not_analytic_is_refused(spoil, action):
    warnings.simplefilter(action)
    with pytest.raises(ad.UntraceableError, match="complex step in x"):
        ad.gradient(lambda x: x[0] * x[1] + spoil(x[2]), CS, X)


@pytest.mark.parametrize("size", [0, 1e-10, 1e-6, 1, 1e9])
def test_the_refusal_names_the_entry_at_any_scale(size):
    x = np.array([1, 2, -size, 3, 4])
    with pytest.raises(ad.UntraceableError, match=r"x\[2\] disagrees"):
        ad.gradient(lambda x: np.sum(x**2) + (1 + size) * abs(x[2]) + (1 + size) * x[2] / 2, CS, x)


def test_a_kink_in_one_entry_does_not_hide_a_fault_in_another():
    with pytest.raises(ad.UntraceableError):
        ad.gradient(lambda x: np.sum(abs(x)), CS, np.arange(3.0))


def test_it_holds_where_rounding_spoils_real_differences():
    np.testing.assert_allclose(ad.gradient(lambda x: 1e13 + np.sum(np.sin(x)), CS, X), np.cos(X), rtol=1e-14)


def test_the_imaginary_part_of_a_tiny_output_does_not_underflow():
    assert ad.derivative(np.exp, CS, -680.0) == pytest.approx(math.exp(-680), rel=1e-14, abs=0)


def test_a_tiny_function_is_checked_as_closely():
    with pytest.raises(ad.UntraceableError):
        ad.gradient(lambda x: 1e-30 * np.sum(abs(x)), CS, X)


def test_a_hessian_is_refused_where_only_the_gradient_is_right():
    with pytest.raises(ad.UntraceableError):
        ad.hessian(lambda x: np.sum(abs(x) ** 2), CS, np.zeros(2))


def test_outside_the_real_domain_the_derivative_is_nan():
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(ad.pushforward(np.sqrt, CS, X, X), [0.5**1.5, 0.5, np.nan])


def test_complex_inputs_and_outputs_are_refused():
    with pytest.raises(ad.UnsupportedInputError, match="must be real"):
        ad.pushforward(np.exp, CS, 1j, 1.0)
    with pytest.raises(ad.UnsupportedOutputError, match="real values"):
        ad.derivative(lambda t: np.exp(1j * t), CS, 1.0)
