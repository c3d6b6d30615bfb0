"""A framework with only what the manual asks of one. Its arrays hide their values, and hold autograd's boxes."""

import operator
import types

import autograd
import numpy as np

import anydiff as ad
from anydiff.extend import PRIMITIVES, Backend, Framework, complete_namespace

BOXES = ad.Autograd.load_framework().namespace(None)
KINDS = {bool: "b", int: "iufc", float: "fc", complex: "c"}


class Bare:
    __array_ufunc__ = None

    def __init__(self, value):
        self.value = value if autograd.isinstance(value, np.ndarray) else BOXES.asarray(value)
        self.shape, self.ndim, self.dtype = self.value.shape, self.value.ndim, self.value.dtype

    def __getitem__(self, key):
        for part in key if isinstance(key, tuple) else (key,):
            assert part in (None, ...) or type(part) is int or (part.step or 1) > 0
        return Bare(self.value[key])

    def __neg__(self):
        return Bare(-self.value)

    def __invert__(self):
        return Bare(~self.value)

    def __bool__(self, *args, **kwargs):
        raise AssertionError("A value was read.")

    __array__ = __float__ = __index__ = __iter__ = __bool__


def values_of(*arrays):
    assert all(type(a) is Bare and a.dtype == arrays[0].dtype for a in arrays)
    return [a.value for a in arrays]


def binary(apply, is_reflected):
    def method(self, other):
        if type(other) in KINDS:
            assert self.dtype.kind in KINDS[type(other)]
        a, b = (self.value, other) if type(other) in KINDS else values_of(self, other)
        return Bare(apply(b, a) if is_reflected else apply(a, b))

    return method


for name in ["add", "sub", "mul", "truediv", "pow", "and", "or", "xor", "lshift", "rshift"]:
    setattr(Bare, f"__{name}__", binary(getattr(operator, f"__{name}__"), False))
    setattr(Bare, f"__r{name}__", binary(getattr(operator, f"__{name}__"), True))
for name in ["lt", "le", "gt", "ge", "eq", "ne"]:
    setattr(Bare, f"__{name}__", binary(getattr(operator, name), False))


def asarray(obj, dtype=None):
    if type(obj) is not Bare:
        return Bare(np.array(obj, dtype))
    return obj if dtype is None else Bare(BOXES.asarray(obj.value, dtype))


def take(x, indices, *, axis):
    assert indices.ndim == 1 and np.all(indices.value >= 0)
    return Bare(BOXES.take(x.value, indices.value, axis=axis))


def where(condition, a, b):
    assert condition.dtype == bool
    a = asarray(a, b.dtype) if type(a) in KINDS else a
    return Bare(BOXES.where(condition.value, *values_of(a, b)))


def with_options(function):
    return lambda x, *args, **options: Bare(function(x.value, *args, **options))


def of_arrays(function):
    return lambda *arrays: Bare(function(*values_of(*arrays)))


def factorisation(function):
    return lambda x, **options: tuple(map(Bare, function(x.value, **options)))


REAL_ONLY = {
    **{name: np.dtype(name) for name in ("bool", "int64", "float32", "float64")},
    **{
        n: with_options(getattr(BOXES, n))
        for n in ("astype", "broadcast_to", "permute_dims", "reshape", "sum")
    },
    **{n: of_arrays(getattr(BOXES, n)) for n in ("atan2", "cos", "exp", "expm1", "floor", "log", "log1p")},
    **{n: of_arrays(getattr(BOXES, n)) for n in ("matmul", "remainder", "sin", "sqrt")},
    **{"asarray": asarray, "take": take, "where": where},
    "concat": lambda arrays, axis=0: Bare(BOXES.concat(values_of(*arrays), axis=axis)),
}
assert sorted(REAL_ONLY) == sorted(PRIMITIVES)
OPTIONAL = {
    **{name: np.dtype(name) for name in ("complex64", "complex128")},
    **{name: of_arrays(getattr(BOXES, name)) for name in ("real", "imag")},
    "linalg": types.SimpleNamespace(
        eigh=factorisation(BOXES.linalg.eigh), svd=factorisation(BOXES.linalg.svd)
    ),
}
REAL_XP = complete_namespace(types.SimpleNamespace(**REAL_ONLY))
FULL_XP = complete_namespace(types.SimpleNamespace(**REAL_ONLY, **OPTIONAL))


class BareFramework(Framework):
    name = "bare"

    def owns(self, cls):
        return cls is Bare

    def namespace(self, like):
        """Not a complete one, which is the front end's to make."""
        return types.SimpleNamespace(**REAL_ONLY, **OPTIONAL)

    def adopt(self, a, device=None, *, copy=False):
        return asarray(a)

    def astype(self, a, dtype):
        return FULL_XP.astype(a, np.dtype(dtype))

    def concrete(self, a):
        return None

    def stop_gradient(self, a):
        return Bare(autograd.tracer.getval(a.value))


class BareBackend(Backend):
    """It only makes its framework known."""

    framework = BareFramework()

    @classmethod
    def load_framework(cls):
        return cls.framework
