"""Drawing a coloured pattern."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from anydiff._composite.sparse.coloring import Coloring
from anydiff._kernels.sparsity import patterns
from anydiff.errors import BackendUnavailableError

_PIXELS = 512


def plot(coloring: Coloring, ax: Any) -> Any:
    """A large pattern is drawn with several rows and columns to a pixel."""
    if ax is None:
        try:
            ax = importlib.import_module("matplotlib.pyplot").subplots()[1]
        except ImportError as error:
            raise BackendUnavailableError(
                "Plotting a pattern needs the package 'matplotlib'.",
                "Install it with: pip install matplotlib",
            ) from error
    pattern = coloring.pattern
    height, width = (max(size, 1) for size in pattern.shape)
    passes, first = np.zeros(pattern.nnz, int), 0
    for sweep in coloring.sweeps:
        passes[sweep.entries] = first + sweep.slots // (height if sweep.mode == "forward" else width)
        first += sweep.passes
    image = np.full((min(height, _PIXELS), min(width, _PIXELS)), np.nan)
    rows, columns = patterns.rows_of(pattern), pattern.indices.astype(int)
    image[rows * image.shape[0] // height, columns * image.shape[1] // width] = passes % 20
    extent = (-0.5, width - 0.5, height - 0.5, -0.5)
    # The palette pairs each hue with a paler one, so the ten strong ones are used first.
    shades = image % 10 * 2 + image // 10
    ax.imshow(shades, cmap="tab20", vmin=-0.5, vmax=19.5, extent=extent, interpolation="nearest")
    ax.set(xlabel="column", ylabel="row", title=f"{pattern.nnz:,} entries, {coloring.passes} colours")
    return ax
