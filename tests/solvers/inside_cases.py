"""Functions that call SciPy's solvers, each beside a closed form of the same function."""

import dataclasses

import numpy as np
from scipy import integrate, optimize

import anydiff as ad

TIGHT = {"rtol": 1e-10, "atol": 1e-12}
TIMES = np.array([0.0, 0.5, 2.0])
DATA = np.array([1.0, 2.5, 2.0, 4.0])
DESIGN = np.stack([np.ones(4), np.arange(4.0)], axis=1)
CASES = {}
POINT = np.array([0.7, 1.3])


def case(closed_form):
    """A closed form takes complex numbers, so that a complex step differentiates it."""

    def register(f):
        CASES[f.__name__] = f, closed_form
        return f

    return register


@case(lambda p: 3 * np.exp(-p[0] * p[1]))
def odeint_in_rate_and_time(p):
    return integrate.odeint(lambda y, t: -p[0] * y, 3.0, [0, p[1]], **TIGHT)[-1, 0]


def spring(t, y, w):
    return [y[1], -(w**2) * y[0]]


@case(lambda p: p[1] * np.cos(p[0] * TIMES))
def ivp_by_args(p):
    return integrate.solve_ivp(spring, (0, 2), [p[1], 0], t_eval=TIMES, args=(p[0],), **TIGHT).y[0]


@case(lambda p: np.exp((p[0] ** 2 - p[1] ** 2) / 2) + p[1])
def ivp_in_its_span(p):
    found = integrate.solve_ivp(lambda t, y: -t * y, (p[0], p[1]), [1.0], "DOP853", **TIGHT)
    return found.y[0, -1] + found.t[-1]


@case(lambda p: np.exp(-p[0] * np.array([p[1], 0.25])))
def dense_output(p):
    found = integrate.solve_ivp(lambda t, y: -p[0] * y, (0, 2), [1.0], dense_output=True, **TIGHT)
    return found.sol([p[1], 0.25])[0]


@case(lambda p: np.array([np.sqrt(2 * p[1] / p[0]), -np.sqrt(2 * p[1] * p[0])] * 2))
def terminal_event(p):
    def lands(t, y):
        return y[0]

    lands.terminal = True
    found = integrate.solve_ivp(lambda t, y: [y[1], -p[0]], (0, 9), [p[1], 0], events=lands, **TIGHT)
    return np.array([found.t_events[0][0], found.y_events[0][0, 1], found.t[-1], found.y[1, -1]])


@case(lambda p: p[1] * np.sin(2 * p[0]))
def complex_state(p):
    found = integrate.solve_ivp(lambda t, y: 1j * p[0] * y, (0, 2), [p[1] + 0j], **TIGHT)
    return found.y[0, -1].imag


@dataclasses.dataclass
class Decay:
    rate: float

    def slope(self, t, y):
        return -self.rate * y


@case(lambda p: np.exp(-p[0] * 2) + 2 * np.exp(-p[1] * 2))
def attribute_that_moves_on(p):
    model, total = Decay(0.0), 0.0
    for weight, model.rate in zip((1, 2), p, strict=True):
        total += weight * integrate.solve_ivp(model.slope, (0, 2), [1.0], t_eval=[2], **TIGHT).y[0, 0]
    model.rate = np.nan
    return total


@case(lambda p: (1 - np.exp(-p[0] * p[1])) / p[0])
def quad_in_rate_and_limit(p):
    return integrate.quad(lambda t: np.exp(-float(p[0]) * t), 0, p[1])[0]


@case(lambda p: np.sqrt(np.pi / p[0]) + np.exp(-p[0] * p[1]) / p[0])
def infinite_limits(p):
    whole = integrate.quad(lambda t, a: np.exp(-a * t * t), -np.inf, np.inf, args=p[0])[0]
    return whole - integrate.quad(lambda t: np.exp(-p[0] * t), np.inf, p[1])[0]


@case(lambda p: p[1] / p[0])
def singular_integrand(p):
    return integrate.quad(lambda t: p[1] * t ** (p[0] - 1), 0, 1)[0]


@case(lambda p: p[0] * p[1] / (p[0] ** 2 + 4))
def oscillating_weight(p):
    return integrate.quad(lambda t: p[1] * np.exp(-p[0] * t), 0, np.inf, weight="cos", wvar=2)[0]


@case(lambda p: sum(DATA[i] * p[0] * p[1] ** (i + 1) / (i + 1) for i in range(4)))
def loop_variable(p):
    total = 0.0
    for i in range(4):
        total += integrate.quad(lambda t: DATA[i] * p[0] * t**i, 0, p[1])[0]  # noqa: B023
    return total


@case(lambda p: np.sin(p * p[1]) / p)
def vector_integrand(p):
    return integrate.quad_vec(lambda t: np.cos(p * t), 0, p[1])[0]


@case(lambda p: p[0] ** 3 * p[1] ** 4 / 8)
def triangle(p):
    return integrate.dblquad(lambda y, x: p[0] * x * y, 0, p[1], 0, lambda x: p[0] * x)[0]


@case(lambda p: p[0] * p[1] ** 2 / 4)
def rectangle(p):
    return integrate.nquad(lambda x, y, a: a * x * y, [[0, p[1]], [0, 1]], args=(p[0],))[0]


@case(lambda p: (p[1] / p[0]) ** (1 / 3))
def bracketed_root(p):
    return optimize.brentq(lambda y: p[0] * y**3 - p[1], 0, 4)


@case(lambda p: np.sqrt(p))
def elementwise_newton(p):
    return optimize.newton(lambda y, a: y * y - a, p, args=(p,))


@case(lambda p: np.log(p[1]) / p[0])
def root_with_its_slope(p):
    def both(y):
        return np.exp(p[0] * y) - p[1], p[0] * np.exp(p[0] * y)

    return optimize.root_scalar(both, x0=1.0, fprime=True).root


def circle(v, p):
    return [v[0] ** 2 + v[1] ** 2 - p[1] ** 2, v[1] - p[0] * v[0]]


@case(lambda p: 2 * p[1] * np.array([1, p[0]]) / np.sqrt(1 + p[0] ** 2))
def systems(p):
    return (
        optimize.fsolve(circle, [1, 1], (p,), xtol=1e-12) + optimize.root(circle, [1, 1], (p,), tol=1e-12).x
    )


@case(lambda p: (p[0] + np.sqrt(p[0] ** 2 + 4 * p[1])) / 2)
def fixed_point(p):
    return optimize.fixed_point(lambda y: np.sqrt(p[0] * y + p[1]), 1.0)


@case(lambda p: np.log(1 + p[0] * p[1]) / p[0])
def root_of_an_integral(p):
    return optimize.brentq(lambda b: integrate.quad(lambda t: np.exp(p[0] * t), 0, b)[0] - p[1], 0, 3)


@case(lambda p: np.array([np.log(p[0]), p[1], p[0] - p[0] * np.log(p[0]) + (p[1] - 2) ** 2]))
def active_bound(p):
    def objective(x):
        return np.exp(x[0]) - p[0] * x[0] + (x[1] - 2) ** 2

    found = optimize.minimize(objective, [0, 0], bounds=optimize.Bounds([-9, 0], [9, p[1]]), tol=1e-14)
    return np.append(found.x, found.fun)


@case(lambda p: np.sqrt(p[1] / p[0]))
def scalar_optimum(p):
    return optimize.minimize_scalar(lambda x: p[0] * x + p[1] / x, bounds=(0.1, 9), options={"xatol": 1e-9}).x


def ridge(p):
    return np.linalg.solve(DESIGN.T @ DESIGN + p[0] ** 2 * np.eye(2), DESIGN.T @ DATA ** p[1])


@case(ridge)
def regularised_fit(p):
    return optimize.least_squares(lambda w: np.append(DESIGN @ w - DATA ** p[1], p[0] * w), [0, 0]).x


@case(
    lambda p: np.linalg.solve(DESIGN.T * DATA ** (-2 * p[0]) @ DESIGN, DESIGN.T @ DATA ** (p[1] - 2 * p[0]))
)
def weighted_curve(p):
    return optimize.curve_fit(lambda t, a, b: a + b * t, np.arange(4), DATA ** p[1], sigma=DATA ** p[0])[0]


@case(lambda p: np.sqrt(p[0]) * p[1])
def our_own_root_of_a_tree(p):
    def equations(v):
        return [v["a"] ** 2 - p[0], v["b"] - v["a"] * p[1]]

    return ad.scipy.root(equations, {"a": 1.0, "b": 1.0}, tol=1e-12, backend="autograd").x["b"]
