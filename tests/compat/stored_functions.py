"""The functions and trees that the stored pickles refer to by name. Do not rename them."""

import collections
import dataclasses
import math

import numpy as np

Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass
class Parameters:
    weights: np.ndarray
    bias: float


def cubes(x, scale=1.0):
    return scale * np.sum(np.asarray(x) ** 3)


def cubes_with_aux(x):
    return cubes(x), {"size": 2}


def neighbours(x):
    return x[1:] * x[:-1]


def of_tree(p):
    return (p["model"].weights ** 2).sum() * p["model"].bias + p["pair"].a * p["pair"].b + p["list"][0][0]


def of_module(layer, data):
    return layer(data).sum()


def cube(t):
    return t**3


def cube_pullback(t, y, dy):
    return 3 * t**2 * dy


def cube_pushforward(t, y, dt):
    return 3 * t**2 * dt


def square_root(p):
    return math.sqrt(p)


def square_residual(y, p):
    return y**2 - p


def bad_output(x):
    return x, {"status": "ok"}


def tree():
    return {
        "model": Parameters(np.array([1.0, 2.0]), 3.0),
        "pair": Pair(4.0, 5.0),
        "list": [np.ones(1), None],
    }
