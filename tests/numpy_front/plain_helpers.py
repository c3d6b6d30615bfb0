"""Plain NumPy in another module than the function that is differentiated."""

import dataclasses
import functools
from math import cos

import numpy as np
from numpy import array, sin

CALLS = 0
OFFSETS = np.array([1.0, 2.0, 3.0])


def rotate(angle):
    return array([[cos(angle), -sin(angle)], [sin(angle), cos(angle)]])


def counted(x):
    global CALLS, LAST
    CALLS += 1
    LAST = np.asarray(x) * 2
    return LAST


class Base:
    def energy(self):
        return float(np.trace(self.matrix @ self.matrix))


class Spring(Base):
    def __init__(self, k):
        self.k = np.asarray(k, dtype=float)

    @property
    def matrix(self):
        return np.array([[self.k[0], 1.0], [self.k[1], self.k[2]]])

    @functools.cached_property
    def softest(self):
        return float(min(self.k))

    def energy(self):
        return super().energy() + self.softest

    def __call__(self, t, *, scale=1.0):
        return scale * np.array([self.energy(), t])

    def __add__(self, other):
        return Spring([float(a + b) for a, b in zip(self.k, other.k, strict=True)])

    def __rmul__(self, factor):
        return Spring(np.array([factor, 1, 1]) * self.k)

    def __getitem__(self, i):
        return float(self.k[i])


@dataclasses.dataclass
class Point:
    x: float
    y: float

    def __post_init__(self):
        self.both = np.array([self.x, self.y])


@functools.lru_cache
def cached_square(t):
    return np.array([t * t])


@functools.singledispatch
def by_type(value):
    return 0.0


@by_type.register
def _(value: np.ndarray):
    return np.asarray(value) ** 2
