"""How the steady state of a business-cycle model moves with its nine parameters.

`scipy.optimize.root` finds the steady state, and anydiff differentiates that code as it is. A solver that it has no
rule for would be wrapped, and both ways are shown: `implicit` differentiates the equations that the solver solves,
and `DifferentiateWith` takes finite differences of it.
"""

import argparse
import time

import numpy as np
import scipy.optimize

import anydiff as ad

UNKNOWNS = ("A", "Pi", "R", "c", "k", "y", "z")
NAMES = ("alpha", "beta", "delta", "Pibar", "phi", "rho_A", "std_A", "rho_z", "std_z")
PARAMETERS = np.array([0.157, 0.999, 0.0226, 1.0008, 1.5, 0.9, 0.0068, 0.9, 0.005])


def equations(v, p):
    A, Pi, R, c, k, y, z = (v[i] for i in range(7))
    alpha, beta, delta, Pibar, phi, rho_A, _, rho_z, _ = (p[i] for i in range(9))
    return [
        y - A * k**alpha,
        1 - beta * (alpha * A * k ** (alpha - 1) + 1 - delta),
        1 - beta * R / Pi,
        R * beta - (Pi / Pibar) ** phi,
        A * k**alpha - (c + k - (1 - delta * z) * k),
        z - (1 - rho_z + rho_z * z),
        A - (1 - rho_A + rho_A * A),
    ]


class Model:
    """Mutable, as real models are: it holds functions, settings, scratch space and counters."""

    def __init__(self):
        self.functions = {"equations": equations}
        self.guess = {"A": 1.0, "Pi": 1.0, "R": 1.0, "c": 1.2, "k": 9.0, "y": 1.4, "z": 1.0}
        self.scratch = np.zeros(len(UNKNOWNS))
        self.solves = 0


def steady_state(p, model, *, tol):
    """`(solution, (residual norm, iterations))`."""
    model.solves += 1
    model.scratch[:] = [model.guess[name] for name in UNKNOWNS]
    found = scipy.optimize.root(model.functions["equations"], model.scratch, args=(p,), tol=tol)
    return found.x, (np.linalg.norm(found.fun), found.nfev)


def solution(p, model):
    return steady_state(p, model, tol=1e-14)[0]


def residual(v, p, model):
    return model.functions["equations"](v, p)


differenced = ad.DifferentiateWith(steady_state, ad.FiniteDiff())
WAYS = {
    "plain": solution,
    "differences": lambda p, model: differenced(p, model, tol=1e-14)[0],
    "implicit": ad.implicit(solution, residual),
}


def closed_form(p):
    alpha, beta, delta, Pibar, phi = p[:5]
    k = ((1 / beta - 1 + delta) / alpha) ** (1 / (alpha - 1))
    Pi = Pibar ** (phi / (phi - 1))
    return np.array([1, Pi, Pi / beta, k**alpha - delta * k, k, k**alpha, 1])


def closed_form_jacobian(p):
    """By a complex step, which is exact to rounding and owes nothing to anydiff."""
    return np.stack([closed_form(p + 1e-30j * step).imag / 1e-30 for step in np.eye(len(p))], axis=1)


def closed_form_hessian_of_k(p):
    """With log k = u / (alpha - 1) and u = log((1/beta - 1 + delta) / alpha), by the chain rule."""
    alpha, beta, delta = p[:3]
    rate, e = 1 / beta - 1 + delta, 1 / (alpha - 1)
    u, du, de = (
        np.log(rate / alpha),
        np.array([-1 / alpha, -1 / (beta**2 * rate), 1 / rate]),
        np.array([-(e**2), 0, 0]),
    )
    ddu = -np.outer([0, *du[1:]], [0, *du[1:]]) + np.diag([1 / alpha**2, 2 / (beta**3 * rate), 0])
    slope = e * du + u * de
    curve = e * ddu + np.outer(du, de) + np.outer(de, du) + np.diag([2 * e**3 * u, 0, 0])
    return np.pad(np.exp(e * u) * (curve + np.outer(slope, slope)), (0, len(p) - 3))


def table(matrix, rows, columns):
    lines = [" " * 6 + "".join(f"{name:>12}" for name in columns)]
    for name, row in zip(rows, matrix, strict=False):
        lines.append(
            f"{name:<6}" + "".join(f"{round(value, 9) + 0.0:>12.6g}" for value in row[: len(columns)])
        )
    return "\n".join(lines)


def measure(op, f, backend, expected):
    """The result, its largest error relative to the largest entry, and the time of a second call."""
    op(f, backend, PARAMETERS, Model())
    start = time.perf_counter()
    result = op(f, backend, PARAMETERS, Model())
    return result, np.abs(result - expected).max() / np.abs(expected).max(), time.perf_counter() - start


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", help="one backend, such as torch; by default, each that is installed")
    name = parser.parse_args(argv).backend
    try:
        # SciPy's root finder takes no complex numbers, which rules out the complex step.
        backends = (
            [ad.backend(name)] if name else [b for b in ad.available_backends() if b.name != "complexstep"]
        )
        jacobian, hessian = closed_form_jacobian(PARAMETERS), closed_form_hessian_of_k(PARAMETERS)
        rows = {
            backend: [
                measure(ad.jacobian, WAYS["plain"], backend, jacobian),
                measure(ad.hessian, lambda p, model: solution(p, model)[4], backend, hessian),
                measure(ad.jacobian, WAYS["implicit"], backend, jacobian),
                measure(ad.jacobian, WAYS["differences"], backend, jacobian),
            ]
            for backend in sorted(backends, key=lambda b: not b.exact)
        }
    except (ad.BackendConfigError, ad.BackendUnavailableError) as error:
        parser.exit(2, f"{error}\n")
    first = next(iter(rows.values()))
    print(f"Jacobian of the steady state\n{table(first[0][0], UNKNOWNS, NAMES)}\n")
    print(f"Hessian of capital, k (the rest is zero)\n{table(first[1][0], NAMES[:3], NAMES[:3])}\n")
    print("Error against the closed form, and time")
    titles = ("Jacobian", "Hessian", "by implicit", "by DifferentiateWith")
    print(" " * 14 + "".join(f"{title:>22}" for title in titles))
    for backend, row in rows.items():
        cells = (f"{error:.0e} {seconds * 1e3:>8.1f} ms" for _, error, seconds in row)
        print(f"{backend!s:<14}" + "".join(f"{cell:>22}" for cell in cells))
    return {backend: [error for _, error, _ in row] for backend, row in rows.items()}


if __name__ == "__main__":
    main()
