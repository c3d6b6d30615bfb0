"""The derivatives of one function at one point, in any directions."""

from __future__ import annotations

import numpy as np

from anydiff.extend import Array, Arrays
from anydiff_finitediff import _fixed
from anydiff_finitediff._evaluate import Evaluator
from anydiff_finitediff._lines import split
from anydiff_finitediff._site import Site


class Differences:
    def __init__(self, site: Site, evaluate: Evaluator, method: str, step: float | None) -> None:
        self.site, self._evaluate, self._method, self._step = site, evaluate, method, step

    def __call__(self, dxs: Arrays) -> Arrays:
        return [dy[0] for dy in self.batch([np.asarray(dx)[None] for dx in dxs])]

    def batch(self, batch: Arrays) -> list[Array]:
        site, count, central = self.site, len(batch[0]), self._method != "forward"
        with self._evaluate.session():
            parts = split(site, site.inputs.pack(batch, count), by_size=False)
            h = _fixed.steps(parts.lines, central, 1, self._step)
            values = _fixed.differentiate(self._evaluate, parts.lines, h, central, 1)
            return site.outputs.unpack(parts.combine(values, count))
