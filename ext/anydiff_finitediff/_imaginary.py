from __future__ import annotations

import numpy as np

from anydiff_finitediff._site import Site


class ImaginarySteps:
    def __init__(self, f, xs, coordinates):
        self.site, self.xs = Site(f, xs, coordinates), xs

    def __call__(self, dxs):
        ys = self.site.f([x + 1e-20j * dx for x, dx in zip(self.xs, dxs)])
        return [np.imag(y) * 1e20 for y in ys]

    def batch(self, batch):
        return [np.stack(leaf) for leaf in zip(*map(self, zip(*batch)))]
