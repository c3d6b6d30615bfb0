"""Calls of every operator on portable code, with answers worked out by calculus."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from anydiff._calls import operators as ops
from anydiff._calls.operation import Keywords
from anydiff._calls.operators import Function
from anydiff._protocol.arrays import Array
from anydiff._values.public import namespace
from anydiff._wrappers.custom_rule import custom_rule


@dataclasses.dataclass(frozen=True, eq=False)
class Scenario:
    """`op(f, backend, x, *args, has_aux=has_aux, kwargs=kwargs)` returns `expected`, on any backend.

    `args` begins with the seed, if the operator takes one. `expected` is all that it returns, `aux` included.

    >>> import anydiff as ad
    >>> cube = ad.testing.Scenario("cube", ad.derivative, lambda t: t**3, 2.0, expected=12.0)
    >>> ad.testing.check_backend("autograd", [cube]).ok
    True
    """

    name: str
    op: Function
    f: Function
    x: Any
    args: tuple[Any, ...] = ()
    _: dataclasses.KW_ONLY
    expected: Any
    has_aux: bool = False
    kwargs: Keywords = None

    def __str__(self) -> str:
        return self.name


def scenarios() -> list[Scenario]:
    """The conformance suite, made anew on each call.

    >>> import anydiff as ad
    >>> len({scenario.op for scenario in ad.testing.scenarios()})
    16
    """
    return [
        *_curves(),
        *_fields(),
        *_energies(),
        *_trees(),
        *_arguments(),
        *_narrow(),
        *_complex(),
        *_rules(),
    ]


# Nearly all arrays have the shape (3,), because some frameworks compile each operation anew for each shape.


def _x() -> Array:
    return np.array([0.5, -1.25, 2.0])


def _v() -> Array:
    return np.array([1.5, 0.25, -0.75])


def _matrix() -> Array:
    return np.array([[1.0, 2.0, 0.0], [-0.5, 1.5, 3.0], [0.25, 0.0, -2.0]])


def _curve(t: Any) -> Any:
    return namespace(t).sin(_v() * t)


def _curves() -> Iterator[Scenario]:
    t, k = 0.75, _v()
    y, first, second = np.sin(k * t), k * np.cos(k * t), -k * k * np.sin(k * t)
    for op, expected in (
        (ops.derivative, first),
        (ops.value_and_derivative, (y, first)),
        (ops.second_derivative, second),
        (ops.value_derivative_and_second_derivative, (y, first, second)),
    ):
        yield Scenario(f"{op.__name__} of a curve", op, _curve, t, expected=expected)
    yield Scenario("derivative at an integer", ops.derivative, lambda t: 1 / t, 2, expected=-0.25)


def _field(x: Any) -> Any:
    return _matrix() @ namespace(x).sin(x) + x[0] * x


def _field_facts() -> tuple[Array, Array]:
    x, a = _x(), _matrix()
    return a @ np.sin(x) + x[0] * x, a * np.cos(x) + x[0] * np.eye(3) + np.outer(x, [1, 0, 0])


def _fields() -> Iterator[Scenario]:
    (y, j), v = _field_facts(), _v()
    for op, seed, expected in (
        (ops.pushforward, (v,), j @ v),
        (ops.value_and_pushforward, (v,), (y, j @ v)),
        (ops.pullback, (v,), v @ j),
        (ops.value_and_pullback, (v,), (y, v @ j)),
        (ops.jacobian, (), j),
        (ops.value_and_jacobian, (), (y, j)),
    ):
        yield Scenario(f"{op.__name__} of a field", op, _field, _x(), seed, expected=expected)
    blocks = np.einsum("ij,k->ijk", np.eye(3), _x())
    yield Scenario("jacobian in a matrix", ops.jacobian, lambda a: a @ _x(), _matrix(), expected=blocks)


def _energy(x: Any) -> Any:
    xp = namespace(x)
    return xp.sum(xp.sin(x) * _v()) + xp.sum((_matrix() @ x) ** 2)


def _energy_facts() -> tuple[Array, Array, Array]:
    x, c, q = _x(), _v(), _matrix().T @ _matrix()
    return c @ np.sin(x) + x @ q @ x, c * np.cos(x) + 2 * q @ x, 2 * q - np.diag(c * np.sin(x))


def _energies() -> Iterator[Scenario]:
    (y, g, h), v = _energy_facts(), _v()
    for op, seed, expected in (
        (ops.gradient, (), g),
        (ops.value_and_gradient, (), (y, g)),
        (ops.hvp, (v,), h @ v),
        (ops.gradient_and_hvp, (v,), (g, h @ v)),
        (ops.hessian, (), h),
        (ops.value_gradient_and_hessian, (), (y, g, h)),
    ):
        yield Scenario(f"{op.__name__} of an energy", op, _energy, _x(), seed, expected=expected)
    yield Scenario("gradient of a constant", ops.gradient, lambda x: 2.5, _x(), expected=np.zeros(3))
    yield Scenario(
        "hessian of a plane", ops.hessian, lambda x: 5 * x[0] - x[1], _x(), expected=np.zeros((3, 3))
    )
    yield Scenario("jacobian of the identity", ops.jacobian, lambda x: x, [0.5, 1.0, 2.0], expected=np.eye(3))


@dataclasses.dataclass(frozen=True)
class _Layer:
    weights: Any
    gain: Any
    power: Any


class _Pair(NamedTuple):
    scaled: Any
    total: Any


def _layer(p: dict[str, Any]) -> Any:
    return p["layer"].gain * namespace(p).sum(p["layer"].weights ** p["layer"].power)


def _pair(p: tuple[Any, Any]) -> Any:
    return {"pair": _Pair(p[0] * p[1], namespace(p).sum(p[0])), "count": 3}


def _trees() -> Iterator[Scenario]:
    x, v, s = _x(), _v(), 1.5
    model = {"unused": 0.5, "layer": _Layer(x, s, 2), "label": "a"}
    gradient = {"unused": 0.0, "layer": _Layer(2 * s * x, x @ x, None), "label": None}
    yield Scenario("gradient in a tree", ops.gradient, _layer, model, expected=gradient)
    seed = {"unused": 1.0, "layer": _Layer(v, 2.0, None), "label": None}
    product = {"unused": 0.0, "layer": _Layer(2 * s * v + 4 * x, 2 * x @ v, None), "label": None}
    yield Scenario("hvp in a tree", ops.hvp, _layer, model, (seed,), expected=product)
    y = {"pair": _Pair(s * x, x.sum()), "count": 3}
    blocks = {"pair": _Pair((s * np.eye(3), x), (np.ones(3), 0.0)), "count": None}
    yield Scenario("jacobian between trees", ops.value_and_jacobian, _pair, (x, s), expected=(y, blocks))
    dy = {"pair": _Pair(s * v + 2 * x, v.sum()), "count": None}
    yield Scenario("pushforward between trees", ops.pushforward, _pair, (x, s), ((v, 2.0),), expected=dy)
    dy = {"pair": _Pair(v, 2.0), "count": None}
    yield Scenario("pullback between trees", ops.pullback, _pair, (x, s), (dy,), expected=(s * v + 2, x @ v))
    yield Scenario(
        "hessian in one array at two places",
        ops.hessian,
        lambda p: namespace(p).sum(p[0] ** 2 * p[1]),
        (x, x),
        expected=((np.diag(2 * x), np.diag(2 * x)), (np.diag(2 * x), np.zeros((3, 3)))),
    )


def _loss(x: Any, data: dict[str, Any], power: int, *, weight: float) -> Any:
    misfit = data["a"] @ x - data["b"]
    return weight * namespace(x).sum(misfit**power), {"misfit": misfit, "label": data["label"]}


def _arguments() -> Iterator[Scenario]:
    x, a, b = _x(), _matrix(), _v()
    r, args = a @ x - b, ({"a": a, "b": b, "label": "fit"}, 2)
    for op, result in ((ops.value_and_gradient, (r @ r / 2, a.T @ r)), (ops.hessian, a.T @ a)):
        yield Scenario(
            f"{op.__name__} with arguments and aux",
            *(op, _loss, x, args),
            expected=(result, {"misfit": r, "label": "fit"}),
            has_aux=True,
            kwargs={"weight": 0.5},
        )


def _cubes(x: Any) -> Any:
    return namespace(x).sum(x * x * x)


def _narrow() -> Iterator[Scenario]:
    x, v = _x().astype("float32"), _v().astype("float32")
    yield Scenario("gradient in float32", ops.gradient, _cubes, x, expected=3 * x * x)
    yield Scenario("hvp in float32", ops.hvp, _cubes, x, (v,), expected=6 * x * v)
    yield Scenario(
        "jacobian in float32", ops.jacobian, lambda x, c: c * x * x, x, (v,), expected=np.diag(2 * v * x)
    )


def _complex() -> Iterator[Scenario]:
    z, w, c = 0.5 + 0.75j, 1.5 - 0.25j, 1 + 2j

    def square(z: Any) -> Any:
        return c * z * z

    def height(z: Any) -> Any:
        return namespace(z).real(c * z * z)

    yield Scenario("complex pushforward", ops.pushforward, square, z, (w,), expected=2 * c * z * w)
    yield Scenario("complex pullback", ops.pullback, square, z, (w,), expected=(2 * c * z).conjugate() * w)
    yield Scenario("complex gradient", ops.gradient, height, z, expected=(2 * c * z).conjugate())
    yield Scenario("complex hvp", ops.hvp, height, z, (w,), expected=(2 * c * w).conjugate())
    yield Scenario("derivative of a complex curve", ops.derivative, square, 0.75, expected=1.5 * c)


def _rules() -> Iterator[Scenario]:
    cube = custom_rule(lambda x: np.asarray(x) ** 3)
    cube.def_pullback(lambda x, y, dy: 3 * x * x * dy)
    x = _x()
    yield Scenario(
        "hessian through a custom rule",
        ops.value_gradient_and_hessian,
        lambda x: namespace(x).sum(cube(x) * x),
        x,
        expected=((x**4).sum(), 4 * x**3, np.diag(12 * x * x)),
    )
