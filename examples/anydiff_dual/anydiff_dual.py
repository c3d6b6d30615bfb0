"""A backend in a package of its own: forward mode by dual numbers, for a handful of NumPy operations."""

import itertools

import numpy as np

from anydiff.extend import Backend, Framework

LEVELS = itertools.count(1)  # Each pushforward has its own, so that nested ones do not mix their tangents.
LINEAR = {np.sum, np.real, np.reshape, np.transpose, np.stack, np.concatenate, np.astype}
RULES = {
    np.add: lambda a, b, da, db: da + db,
    np.subtract: lambda a, b, da, db: da - db,
    np.multiply: lambda a, b, da, db: da * b + a * db,
    np.divide: lambda a, b, da, db: (da - a / b * db) / b,
    np.matmul: lambda a, b, da, db: da @ b + a @ db,
    np.power: lambda a, n, da, dn: n * a ** (n - 1) * da + (np.log(a) * a**n * dn if np.any(dn) else 0),
    np.sin: lambda a, da: np.cos(a) * da,
    np.cos: lambda a, da: -1 * np.sin(a) * da,
}


class Number(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, value, tangent, level):
        self.value, self.tangent, self.level = value, tangent, level
        self.shape, self.ndim, self.dtype = value.shape, value.ndim, value.dtype

    def __getitem__(self, index):
        return Number(self.value[index], self.tangent[index], self.level)

    def __array_ufunc__(self, ufunc, method, *args):
        xs, dxs, level = split(args)
        return Number(ufunc(*xs), RULES[ufunc](*xs, *dxs), level) if method == "__call__" else NotImplemented

    def __array_function__(self, f, types, args, kwargs):
        if f not in LINEAR or "initial" in kwargs:  # A sum that starts from a constant is not linear.
            return NotImplemented
        *parts, level = (self.value, self.tangent, self.level) if args[0] is self else split(args[0])
        return Number(*(f(a, *args[1:], **kwargs) for a in parts), level)


def zero(a):
    return np.zeros(a.shape, a.dtype) if hasattr(a, "shape") else 0


def split(arrays, level=None):
    level = level or max(getattr(a, "level", 0) for a in arrays)
    pairs = [(a.value, a.tangent) if getattr(a, "level", 0) == level else (a, zero(a)) for a in arrays]
    return [x for x, _ in pairs], [dx for _, dx in pairs], level


class Numbers(Framework):
    name, astype = "Dual", staticmethod(np.astype)

    def owns(self, cls):
        return cls is Number

    def concrete(self, a):
        return self.concrete(a.value) if isinstance(a, Number) else a


class Dual(Backend):
    name, framework = "dual", Numbers()

    @classmethod
    def load_framework(cls):
        return cls.framework

    def pushforward(self, f, xs, dxs):
        level = next(LEVELS)
        return split(f([Number(x, dx, level) for x, dx in zip(xs, dxs, strict=True)]), level)[:2]
