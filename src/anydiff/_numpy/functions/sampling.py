"""Random draws with traced parameters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy.values import array, operand

SAMPLERS: dict[str, Callable[..., Any]] = {
    "normal": lambda rng, loc=0.0, scale=1.0, size=None: _affine(rng.standard_normal, loc, scale, size),
    "uniform": lambda rng, low=0.0, high=1.0, size=None: _affine(
        rng.random, low, array(high) - array(low), size
    ),
    "exponential": lambda rng, scale=1.0, size=None: _affine(rng.standard_exponential, 0.0, scale, size),
    "lognormal": lambda rng, mean=0.0, sigma=1.0, size=None: np.exp(
        _affine(rng.standard_normal, mean, sigma, size)
    ),
}
"""The draws that NumPy itself makes by shifting and scaling a standard one, by the name of the method."""


def _affine(draw: Any, shift: Any, scale: Any, size: Any) -> Any:
    shift, scale = operand(shift), operand(scale)
    return shift + scale * draw(
        (np.broadcast_shapes(np.shape(shift), np.shape(scale)) or None) if size is None else size
    )
