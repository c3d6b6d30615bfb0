"""The examples that use the solvers, at a small size, against SciPy on its own."""

import numpy as np
from scipy import integrate, optimize

import anydiff as ad
import brusselator
import optimal_control
import stiff_fit


def test_the_brusselator_agrees_with_an_explicit_method():
    found = brusselator.main(side=6, end=1.0)
    start = brusselator.initial_state(6)
    expected = integrate.solve_ivp(
        lambda t, x: brusselator.brusselator(x), (0, 1), start, rtol=1e-9, atol=1e-9
    )
    np.testing.assert_allclose(found.y[:, -1], expected.y[:, -1], rtol=1e-4)


def test_the_optimal_control_agrees_with_slsqp():
    found = optimal_control.main(points=20)
    start, unravel = ad.ravel(found.x)
    expected = optimize.minimize(
        lambda x: optimal_control.cost(unravel(x)),
        np.zeros_like(start),
        bounds=[(None, None)] * 40 + [(-0.75, 0.75)] * 20,
        constraints={"type": "eq", "fun": lambda x: ad.ravel(optimal_control.defects(unravel(x)))[0]},
        tol=1e-10,
    )
    assert found.success
    np.testing.assert_allclose(found.fun, expected.fun, rtol=1e-4)


def test_the_stiff_fit_has_the_standard_errors_that_differences_give():
    estimate, errors, seen = stiff_fit.main()
    assert (abs(estimate - np.log(stiff_fit.RATES)) < 3 * errors).all()

    def at(log_rates):
        return stiff_fit.residuals(log_rates, seen, rtol=1e-10)

    matrix = np.stack([(at(estimate + h) - at(estimate - h)) / 2e-4 for h in 1e-4 * np.eye(3)], axis=1)
    np.testing.assert_allclose(errors, np.diag(np.linalg.inv(matrix.T @ matrix)) ** 0.5, rtol=1e-3)
