"""What the tests of recorded functions share."""

import numpy as np

import anydiff as ad

QUICK = ad.CasADi()
"""It compiles a small program in milliseconds."""


def differences(f, x, *args, step=1e-6):
    return np.array([(f(x + dx, *args) - f(x - dx, *args)) / (2 * step) for dx in step * np.eye(len(x))])


class Counted:
    """A prepared value and gradient, which knows how often its function has run since it was prepared."""

    def __init__(self, f, x, *args, backend=QUICK):
        self.f = f
        self.runs = runs = []

        def counted(x, *args):
            runs.append(1)
            return f(x, *args)

        self.prepared = ad.prepare(ad.value_and_gradient, counted, backend, np.array(x, float), *args)
        self.runs.clear()

    def check(self, x, *args):
        x = np.array(x, float)
        value, gradient = self.prepared(x, *args)
        np.testing.assert_allclose(value, self.f(x.copy(), *args), rtol=1e-11, atol=1e-13)
        np.testing.assert_allclose(gradient, differences(self.f, x, *args), rtol=1e-6, atol=1e-7)

    @property
    def is_compiled(self):
        return repr(self.prepared).endswith(", compiled>")
