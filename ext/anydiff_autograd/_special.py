"""What the NumPy front end needs beyond the Array API. autograd's special functions lack forward mode."""

from types import SimpleNamespace

import numpy as np

from anydiff.extend import Array
from anydiff_autograd._operations import linear


def scatter_add(size: int, positions: Array, values: Array) -> Array:
    def scatter(a: Array) -> Array:
        total = np.zeros((size, *a.shape[1:]), a.dtype)
        np.add.at(total, positions, a)
        return total

    return linear(values, scatter, lambda total: total[positions])


special = SimpleNamespace(scatter_add=scatter_add)
