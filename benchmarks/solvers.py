"""Derivatives through SciPy's solvers, prepared on Auto(), as multiples of one plain run.

Beside them are SciPy's forward differences and, if it is installed, diffrax. Errors are relative to the largest
entry, against a closed form or central differences of a solve at a tolerance of 1e-12.
"""

import importlib.util
import sys
import time
import warnings

import numpy as np
from scipy import integrate, optimize, special, stats

import anydiff as ad
from timing import seconds

RTOL, ATOL = 1e-6, 1e-10
DAYS, SECONDS = np.linspace(0, 100, 51), np.geomspace(1e-2, 1e4, 20)
COUPLED = np.random.default_rng(0).normal(size=500) * 0.1
COUNTS = np.random.default_rng(1).uniform(0.5, 3, 200)


def epidemic(t, y, p):
    infections = p[0] * y[0] * y[1]
    return [p[2] * y[2] - infections, infections - p[1] * y[1], p[1] * y[1] - p[2] * y[2]]


def reactions(t, y, p):
    slow, fast, back = p[0] * y[0], p[1] * y[1] ** 2, p[2] * y[1] * y[2]
    return [back - slow, slow - back - fast, fast]


def network(t, y, p, xp=np):
    return xp.tanh(p[:480].reshape(20, 24) @ xp.concatenate([y, y[:4] ** 2]) + p[480:]) - 0.1 * y


def by_ivp(slope, y0, times, method):
    def solution(p, rtol=RTOL, atol=ATOL):
        span = (0, times[-1])
        return integrate.solve_ivp(slope, span, y0, method, times, args=(p,), rtol=rtol, atol=atol).y.T

    return solution


def by_odeint(p, rtol=RTOL, atol=ATOL):
    return integrate.odeint(epidemic, [0.99, 0.01, 0], DAYS, (p,), rtol=rtol, atol=atol, tfirst=True)


def squares(solution):
    return lambda p, **tolerances: np.sum(solution(p, **tolerances) ** 2)


def by_quad(p):
    """The log-likelihood of waiting times, each censored below, under a Weibull density."""
    total = 0.0
    for x in COUNTS:
        total += np.log(integrate.quad(lambda t: np.exp(-p[0] * t ** p[1]) * t ** (p[1] - 1), x, x + 1)[0])
    return total


def quad_exactly(p, **_):
    return np.sum(np.log(-np.diff(np.exp(-p[0] * np.add.outer(COUNTS, [0, 1]) ** p[1])) / (p[0] * p[1])))


def by_density(p):
    return sum(np.log(integrate.quad(stats.norm.pdf, x, x + 1, args=(p[0], p[1]))[0]) for x in COUNTS)


def density_exactly(p, **_):
    return np.sum(np.log(np.diff(special.ndtr((np.add.outer(COUNTS, [0, 1]) - p[0]) / p[1]))))


def by_brentq(p):
    return sum(np.log(optimize.brentq(lambda y: y * np.exp(p[0] * y) - p[1] * x, 0, 10)) for x in COUNTS[:20])  # noqa: B023


def brentq_exactly(p, **_):
    return np.sum(np.log(special.lambertw(p[0] * p[1] * COUNTS[:20]).real / p[0]))


def by_diffrax(op, slope, y0, times, is_stiff, p):
    import diffrax
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    extra = (jnp,) if slope is network else ()

    def solution(p):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, p: jnp.asarray(slope(t, y, p, *extra))),
            diffrax.Kvaerno5() if is_stiff else diffrax.Tsit5(),
            *(0.0, times[-1], None, jnp.array(y0, float), p),
            saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=diffrax.PIDController(RTOL, ATOL),
            adjoint=diffrax.ForwardMode() if op is ad.jacobian else diffrax.RecursiveCheckpointAdjoint(),
        ).ys

    run = jax.jit(
        jax.jacfwd(solution) if op is ad.jacobian else jax.grad(lambda p: jnp.sum(solution(p) ** 2))
    )
    return lambda: np.asarray(run(p))


def error(found, precise, p):
    """Each parameter is moved by a part of itself, along at most five directions."""
    directions = np.diag(p) if len(p) <= 5 else p * np.random.default_rng(2).normal(size=(3, len(p)))
    at = lambda q: precise(q, rtol=1e-12, atol=1e-16)  # noqa: E731
    right = np.stack([(at(p + 1e-5 * d) - at(p - 1e-5 * d)) / 2e-5 for d in directions], axis=-1)
    return lambda: abs(found() @ directions.T - right).max() / abs(right).max()


def row(label, target, op, f, p, precise=None, ode=None):
    p, shape = np.array(p), np.shape(f(np.array(p)))
    start = time.process_time()
    prepared = ad.prepare(op, f, ad.Auto(), p * 1.01)
    prepared(p * 0.99)
    preparation = time.process_time() - start
    ways = [
        lambda: prepared(p),
        lambda: optimize.approx_fprime(p, lambda q: np.ravel(f(q)), 1.5e-8 * abs(p)).reshape(*shape, len(p)),
    ]
    if ode and importlib.util.find_spec("diffrax") and "--alone" not in sys.argv:
        ways.append(by_diffrax(op, *ode, p))
    current = ways[:1]
    measure, cells = error(lambda: current[0](), precise or f, p), []
    plain, *times = seconds(lambda: f(p), *ways, rounds=15)
    for current[0], taken in zip(ways, times, strict=True):
        cells.append(f"{taken / plain:.3g} ({measure():.0e})")
    cells += [""] * (3 - len(cells))
    print(
        f"| {label} | {plain * 1e3:.3g} ms | {target} | {' | '.join(cells)} | {preparation:.1f} s |",
        flush=True,
    )


def main():
    warnings.simplefilter("error", ad.PerformanceWarning)
    print("| Derivative | Plain run | Target | anydiff (error) | Differences | diffrax | Preparation |")
    print("|---|---|---|---|---|---|---|")
    mild, stiff = (epidemic, [0.99, 0.01, 0], DAYS), (reactions, [1.0, 0, 0], SECONDS)
    wide = (network, np.linspace(-1, 1, 20), np.linspace(1, 10, 10))
    rates, constants = [0.4, 0.1, 0.01], [0.04, 3e7, 1e4]
    row("Jacobian, epidemic, `RK45`", 3, ad.jacobian, by_ivp(*mild, "RK45"), rates, ode=(*mild, False))
    row("Jacobian, epidemic, `odeint`", 3, ad.jacobian, by_odeint, rates)
    precise = by_ivp(*stiff, "LSODA")
    row(
        "Jacobian, Robertson, `BDF`",
        3,
        ad.jacobian,
        by_ivp(*stiff, "BDF"),
        constants,
        precise,
        (*stiff, True),
    )
    row("Jacobian, Robertson, `LSODA`", 3, ad.jacobian, precise, constants)
    row(
        "Gradient, 500 parameters",
        10,
        ad.gradient,
        squares(by_ivp(*wide, "RK45")),
        COUPLED,
        ode=(*wide, False),
    )
    row("Gradient, 200 of `quad`", 3, ad.gradient, by_quad, [0.5, 1.5], quad_exactly)
    row("The same, of `norm.pdf`", 3, ad.gradient, by_density, [0.5, 1.5], density_exactly)
    row("Gradient, 20 of `brentq`", 3, ad.gradient, by_brentq, [0.5, 1.5], brentq_exactly)


if __name__ == "__main__":
    main()
