"""What the manual promises of an exact backend beyond the operators, as scenarios with answers by calculus."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from anydiff._calls import operators as ops
from anydiff._namespace.complete import complete_namespace
from anydiff._protocol.arrays import Array
from anydiff._protocol.backend import Backend
from anydiff._values.public import namespace, stop_gradient
from anydiff._wrappers.custom_rule import custom_rule
from anydiff._wrappers.differentiate_with import DifferentiateWith
from anydiff._wrappers.implicit import implicit
from anydiff.testing._scenarios import Scenario


class Promise(NamedTuple):
    scenario: Scenario
    kind: Literal["operator", "arrays", "cut", "host"]
    """It decides which refusals are allowed."""
    native: bool = False
    """Whether `x` is given as the framework's array."""
    prepared: bool = False


def promises(backend: Backend) -> Iterator[Promise]:
    for scenario in _primitives():
        yield Promise(scenario, "arrays", native=True)
    for scenario in _portable():
        yield from (Promise(scenario, "arrays", True, prepared) for prepared in (False, True))
    loop, branch = _plain_numpy()
    yield from (Promise(loop, "arrays"), Promise(loop, "arrays", prepared=True), Promise(branch, "arrays"))
    for scenario in _cuts():
        yield Promise(scenario, "cut", native=True)
    yield Promise(_harmless(), "arrays", native=True)
    for scenario in _hosted(backend):
        yield Promise(scenario, "host")


def _x() -> Array:
    return np.array([0.5, 1.25, 2.0])


def _weights() -> Array:
    return np.array([1.5, 0.25, -0.75])


def _matrix() -> Array:
    return np.array([[2.0, 1.0, 0.0], [-0.5, 1.5, 3.0], [0.25, 0.0, -2.0]])


def _entrywise(name: str, f: Callable[[Any], Any], y: Array, first: Array, second: Array) -> Scenario:
    """`f` is a sum of functions of single entries, with these values and derivatives."""
    expected = y.sum(), first, np.diag(second)
    return Scenario(name, ops.value_gradient_and_hessian, f, _x(), expected=expected)


def _xp(x: Any) -> Any:
    xp = namespace(x)
    return xp if isinstance(x, np.ndarray) else complete_namespace(xp)


def _primitives() -> Iterator[Scenario]:
    x = _x()
    root, one, v = np.sqrt(x), np.ones(3), _weights()
    curves: dict[str, tuple[Callable[[Any, Any], Any], Array, Array, Array]] = {
        "cos": (lambda xp, x: xp.cos(x), np.cos(x), -np.sin(x), -np.cos(x)),
        "sin": (lambda xp, x: xp.sin(x), np.sin(x), np.cos(x), -np.sin(x)),
        "exp": (lambda xp, x: xp.exp(x), np.exp(x), np.exp(x), np.exp(x)),
        "expm1": (lambda xp, x: xp.expm1(x), np.expm1(x), np.exp(x), np.exp(x)),
        "log": (lambda xp, x: xp.log(x), np.log(x), 1 / x, -1 / x**2),
        "log1p": (lambda xp, x: xp.log1p(x), np.log1p(x), 1 / (1 + x), -1 / (1 + x) ** 2),
        "sqrt": (lambda xp, x: xp.sqrt(x), root, 0.5 / root, -0.25 / root**3),
        "atan2": (lambda xp, x: xp.atan2(x * x, x), np.arctan(x), 1 / (1 + x * x), -2 * x / (1 + x * x) ** 2),
        "floor": (lambda xp, x: xp.floor(0.25 - x * 1.5) * x, *_times_x(np.array([-1, -2, -3]), 0 * x)),
        "remainder": (lambda xp, x: xp.remainder(-x * x, x * 0.75), *_times_x([0.75, 1.5, 2.25] - x, -one)),
        "where": (lambda xp, x: xp.where(x > 1, x * x, -x), *_times_x(np.where(x > 1, x, -1), 1.0 * (x > 1))),
        "astype": (lambda xp, x: xp.astype(x * x, xp.float64) * xp.astype(x > 1, x.dtype), *_above_one(x)),
        "asarray": (lambda xp, x: xp.asarray(x * x) * xp.asarray(np.array([0.0, 1, 1])), *_above_one(x)),
    }
    for name, (curve, y, first, second) in curves.items():
        # Of the square, so that the derivatives need the value. One direction is far cheaper than all.
        expected = 2 * y * first, 2 * (first * first + y * second) * v
        yield Scenario(
            f"primitive `{name}`", ops.gradient_and_hvp, _squared(curve), x, (v,), expected=expected
        )
    linear: dict[str, Callable[[Any, Any], Any]] = {
        "broadcast_to": lambda xp, x: xp.broadcast_to(x, (3, 3)),
        "concat": lambda xp, x: xp.concat([x[1:], x[:1]], axis=0),
        "permute_dims": lambda xp, x: xp.permute_dims(xp.asarray(_matrix()) * x, (1, 0)),
        "reshape": lambda xp, x: xp.asarray(_matrix()) * xp.reshape(x, (-1, 1)),
        "take": lambda xp, x: xp.take(x, xp.asarray(np.array([2, 0, 2])), axis=0),
        "matmul": lambda xp, x: xp.matmul(xp.matmul(x, xp.asarray(_matrix())), xp.asarray(_matrix())),
        "sum": lambda xp, x: xp.sum(xp.asarray(_matrix()) * x, axis=1),
    }
    for name, apply in linear.items():
        yield _squares(f"primitive `{name}`", apply)


def _squared(curve: Callable[[Any, Any], Any]) -> Callable[[Any], Any]:
    return lambda x: namespace(x).sum(curve(namespace(x), x) ** 2)


def _times_x(y: Array, slope: Array) -> tuple[Array, Array, Array]:
    """The value and the derivatives of `x` times a straight line."""
    return y * _x(), y + slope * _x(), 2 * slope


def _above_one(x: Array) -> tuple[Array, Array, Array]:
    return _times_x(x * (x > 1), 1.0 * (x > 1))


def _squares(name: str, linear: Callable[[Any, Any], Any]) -> Scenario:
    """A weighted sum of the squares of a linear map, whose matrix NumPy gives."""
    x, y = _x(), linear(np, _x())
    weights = np.arange(1.0, y.size + 1).reshape(y.shape)
    matrix = np.stack([linear(np, column).ravel() for column in np.eye(3)], axis=1)
    hessian = 2 * matrix.T @ (weights.reshape(-1, 1) * matrix)

    def f(x: Any) -> Any:
        xp = namespace(x)
        return xp.sum(xp.asarray(weights) * linear(xp, x) ** 2)

    v = _weights()
    return Scenario(name, ops.gradient_and_hvp, f, x, (v,), expected=(hessian @ x, hessian @ v))


def _portable() -> Iterator[Scenario]:
    x, w, a = _x(), _weights(), _matrix()

    def with_constants(x: Any) -> Any:
        return a @ namespace(x).sin(x) + w * x + np.float64(2) * x[0]

    def derived(x: Any) -> Any:
        xp = _xp(x)
        return xp.linalg.solve(xp.asarray(a), xp.tanh(x)) + xp.cumulative_sum(xp.flip(x)) + xp.max(x)

    jacobian = a * np.cos(x) + np.diag(w) + [2, 0, 0]
    yield Scenario("portable code with NumPy constants", ops.jacobian, with_constants, x, expected=jacobian)
    jacobian = np.linalg.inv(a) / np.cosh(x) ** 2 + np.tri(3)[:, ::-1] + [0, 0, 1]
    yield Scenario("portable code with derived functions", ops.jacobian, derived, x, expected=jacobian)


def _loop(x: Any) -> Any:
    state = np.zeros(3)
    head = state[:2]
    for i in range(3):
        state[i] = math.exp(x[i])
    head += np.asarray(x)[1:] ** 2
    return float(np.dot(state, _weights()))


def _branch(x: Any) -> Any:
    y = np.array([x[0], x[1], x[2]])
    y[y > 1] **= 3
    return y.sum() if y[0] < 1 else -y.sum()


def _plain_numpy() -> tuple[Scenario, Scenario]:
    x, w, shifted = _x(), _weights(), np.array([0, *_weights()[:2]])
    grown = w * np.exp(x)
    facts = grown + shifted * x * x, grown + 2 * shifted * x, grown + 2 * shifted
    pieces = np.where(x > 1, [x**3, 3 * x * x, 6 * x], [x, x**0, 0 * x])
    return (
        _entrywise("plain NumPy with a loop and writes", _loop, *facts),
        _entrywise("plain NumPy with a mask and a branch", _branch, *pieces),
    )


def _number(a: Any) -> Any:
    return a.item() if hasattr(a, "item") else a.numpy()


def _cuts() -> Iterator[Scenario]:
    """Each takes a value out of the framework, and uses it beside one that is still traced."""
    x = _x()
    exits: dict[str, Callable[[Any], Any]] = {
        "float": lambda x: float(x[0]),
        "item": lambda x: float(_number(x[0])),
        "np.asarray": lambda x: float(np.asarray(x)[0]),
        "math": lambda x: math.fabs(x[0]),
    }

    def product(first: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda x: x[1] * first(x)

    for name, first in exits.items():
        yield Scenario(f"a trace cut by `{name}`", ops.gradient, product(first), x, expected=[x[1], x[0], 0])


def _harmless() -> Scenario:
    def f(x: Any) -> Any:
        return x[0] * stop_gradient(x[1]) if x[0] < 1 else x[2]

    return Scenario("a branch and stop_gradient", ops.gradient, f, _x(), expected=[_x()[1], 0, 0])


def _opaque(x: Any) -> Array:
    """A copy by way of its bytes, which no framework can follow."""
    return np.frombuffer(np.asarray(x, float).tobytes()).copy()


def _hosted(backend: Backend) -> Iterator[Scenario]:
    x, w = _x(), _weights()
    scaled = custom_rule(lambda x, c: np.exp(_opaque(x)) * _opaque(c))
    scaled.def_pushforward(lambda x, y, dx, c: y * dx)
    pair = DifferentiateWith(lambda x: (x * x * x, x * x), backend)
    root = implicit(lambda p: np.sqrt(_opaque(p)), lambda y, p: y * y - p)

    def twice(x: Any) -> Any:
        return np.sum(scaled(x, w) * scaled(x, np.ones(3)))

    y = w * np.exp(2 * x)
    yield _entrywise("hosting a pushforward rule", twice, y, 2 * y, 4 * y)
    yield _entrywise(
        "hosting itself, with two outputs",
        lambda x: np.sum(pair(x)[0] * pair(x)[1]),
        x**5,
        5 * x**4,
        20 * x**3,
    )
    y = x**1.5
    yield _entrywise(
        "hosting an implicit function", lambda x: np.sum(root(x) * x), y, 1.5 * y / x, 0.75 * y / x**2
    )
