"""Fit the three rates of Robertson's stiff reactions to noisy concentrations, with standard errors.

The model is plain NumPy around `scipy.integrate.solve_ivp`. Its Jacobian serves both the fit and the errors.
"""

import numpy as np
import scipy.integrate
import scipy.optimize

import anydiff as ad

RATES = np.array([0.04, 3e7, 1e4])
TIMES = np.geomspace(1e-3, 1e3, 25)
NOISE = 0.05
"""The standard deviation of the logarithm of each measurement."""


def reactions(t, y, slow, fast, back):
    made, joined, returned = slow * y[0], fast * y[1] ** 2, back * y[1] * y[2]
    return [returned - made, made - returned - joined, joined]


def concentrations(rates, rtol=1e-7):
    found = scipy.integrate.solve_ivp(
        reactions, (0, TIMES[-1]), [1, 0, 0], "LSODA", TIMES, args=tuple(rates), rtol=rtol, atol=1e-16
    )
    return found.y


def residuals(log_rates, seen, rtol=1e-7):
    return np.log(concentrations(np.exp(log_rates), rtol) / seen).ravel() / NOISE


def main():
    seen = concentrations(RATES) * np.random.default_rng(0).lognormal(0, NOISE, (3, len(TIMES)))
    guess = np.log([0.1, 1e7, 1e3])
    jacobian = ad.prepare(ad.jacobian, residuals, ad.Auto(), guess, seen)
    fit = scipy.optimize.least_squares(residuals, guess, jacobian, args=(seen,))
    errors = np.sqrt(np.diag(np.linalg.inv(fit.jac.T @ fit.jac)))
    print(f"{fit.njev} Jacobians; chi-square {2 * fit.cost:.1f} on {fit.fun.size - 3} degrees of freedom")
    for name, true, rate, error in zip(("slow", "fast", "back"), RATES, np.exp(fit.x), errors, strict=True):
        print(f"{name}: {rate:.3g} ± {error:.1%} (true: {true:.3g})")
    return fit.x, errors, seen


if __name__ == "__main__":
    main()
