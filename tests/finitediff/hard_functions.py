"""Functions that are hard to difference, with derivatives from mpmath at 60 digits."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import NamedTuple

import mpmath
import numpy as np

MPMATH = SimpleNamespace(**vars(mpmath))
MPMATH.arctan, MPMATH.arcsin, MPMATH.arctanh = mpmath.atan, mpmath.asin, mpmath.atanh


class Case(NamedTuple):
    """`formula` is in `x` and the functions that NumPy and mpmath share, as attributes of `m`."""

    formula: str
    x: float

    def __str__(self):
        return f"{self.formula.replace('m.', '')} at {self.x:.12g}"

    def function(self, library=np):
        return eval(f"lambda x: {self.formula}", {"m": library})

    def derivative(self, order=1):
        with mpmath.workdps(120):
            step = mpmath.mpf(10) ** -40 * min(abs(self.x) or 1, 1)
            return float(mpmath.diff(self.function(MPMATH), mpmath.mpf(self.x), order, h=step))


TWELVE = [
    Case("m.exp(x)", 1.0),
    Case("m.log(x)", 1e-6),
    Case("m.sqrt(x)", 1e-8),
    Case("m.sin(x)", 1e4),
    Case("m.sin(1000 * x)", 0.3),
    Case("1 / x", 1e-3),
    Case("x**3", 1e12),
    Case("m.exp(-x / 1e6)", 1.0),
    Case("m.arctan(x)", 0.5),
    Case("m.arcsin(x)", 0.9999),
    Case("1e6 + m.sin(x)", 1.0),
    Case("m.exp(100 * x)", 0.01),
]

AS_HARD = [
    Case("m.sin(x)", 1e10),
    Case("m.exp(x)", 1e-20),
    Case("m.exp(x) - 1", 1e-10),
    Case("m.exp(x)", 700.0),
    Case("m.exp(1e8 * x)", 0.0),
    Case("m.exp(-x / 1e10)", 1.0),
    Case("m.log(x)", 1e-100),
    Case("m.log(x + 1e-20)", 0.0),
    Case("m.log(x - 1)", 1 + 1e-9),
    Case("1 + m.sqrt(x)", 1e-8),
    Case("m.tan(x)", 1.5707),
    Case("m.tanh(1e8 * x)", 0.0),
    Case("m.arctanh(x)", -0.999999),
    Case("x * m.exp(-((x / 1e-4) ** 2))", 0.0),
    Case("x + 1e-8 * m.sin(1e8 * x)", 0.0),
    Case("m.sin(x) + 1e-3 * m.sin(1e3 * x)", 1.0),
    Case("m.sin(1 / x)", 0.01),
    Case("1 / (1 + 25 * x**2)", 0.2),
    Case("(x - 1e8) ** 2", 1e8 + 1),
    Case("1e5 + m.log(x)", 3.0),
]


def varied(count, seed=0) -> Iterator[Case]:
    """Random functions of every scale: stretched, shifted, offset, near a singularity, or cancelling."""
    rng = np.random.default_rng(seed)
    shapes = [
        *("m.exp({u})", "m.sin({u})", "m.log({u})", "m.sqrt({u})", "1 / ({u})", "m.arctan({u})"),
        *("m.tanh({u})", "({u}) ** 2.5", "m.exp(-({u}) ** 2)", "m.cos({u}) / (1 + ({u}) ** 2)"),
        *("m.log(1 + m.exp({u}))", "({u}) ** ({u})", "m.sin(m.exp({u}))", "m.exp({u}) - 1 - ({u})"),
    ]
    for index in range(count):
        x = float(rng.choice([-1, 1]) * 10 ** rng.uniform(-8, 8))
        u, length = float(10 ** rng.uniform(-1.5, 0.5)), abs(x) * float(10 ** rng.uniform(-5, 3))
        inner = f"{u / x!r} * x" if index % 3 == 0 else f"{u!r} + (x - {x!r}) / {length!r}"
        offset = float(10 ** rng.uniform(0, 5)) * (index % 5 == 0)
        size = float(10 ** rng.uniform(-6, 6))
        yield Case(f"{size!r} * ({offset!r} + {shapes[index % len(shapes)].format(u=inner)})", x)
