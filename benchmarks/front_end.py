"""The NumPy front end's own time for one scalar operation, against that of another checkout.

    python benchmarks/front_end.py [path of the other checkout]

Beneath the front end lies a framework that only computes with NumPy and lists its calls. The time that it takes by
itself, on the same calls, is subtracted.
"""

import importlib
import math
import operator
import sys
import time
from pathlib import Path

import numpy as np

from timing import paired, report

TURNS = 200
ROUNDS = 31
TARGET = 0.5


def arithmetic(p, data):
    a, b, c = p
    for datum in data:
        a = b + c * a - datum * b


def ufuncs(p, data):
    a = p[0]
    for _ in data:
        a = np.sqrt(np.exp(np.sin(np.log(a))))


def scalar_math(p, data):
    a = p[0]
    for _ in data:
        a = math.pow(math.exp(math.sin(a)), p[1])


def powers(p, data):
    a, b, c = p
    for _ in data:
        a = (b / a) ** -2 / c**0.5 / a**2


def branches(p, data):
    a, b, c = p
    for datum in data:
        if a > b:
            c = max(c, datum)
        a = min(abs(c), 2.0)


def entries(p, data):
    u = np.ones(len(data))
    for i in range(1, len(u)):
        u[i] = u[i - 1] + p[1]


def small_arrays(p, data):
    for _ in data:
        p = np.array([p[1], p[2], p[0]])


PROGRAMS = {arithmetic: 4, ufuncs: 4, scalar_math: 4, powers: 6, branches: 4, entries: 4, small_arrays: 4}
"""With the number of operations on traced values that each makes in a turn."""
CALLS = []


class Listed:
    """An array whose operations are carried out by NumPy, and put on a list."""

    __array_ufunc__ = None

    def __init__(self, value):
        self.value, self.shape, self.ndim, self.dtype = value, value.shape, value.ndim, value.dtype


def listed(function):
    def call(*args, **kwargs):
        CALLS.append((call, args, kwargs))
        return Listed(np.asarray(function(*map(plain, args), **kwargs)))

    return call


def plain(a):
    return a.value if type(a) is Listed else [*map(plain, a)] if type(a) is list else a


for name in ("add", "sub", "mul", "truediv", "pow", "and", "or"):
    apply = getattr(operator, f"__{name}__")
    setattr(Listed, f"__{name}__", listed(apply))
    setattr(Listed, f"__r{name}__", listed(lambda a, b, apply=apply: apply(b, a)))
for name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "invert", "getitem"):
    setattr(Listed, f"__{name}__", listed(getattr(operator, name)))


class Namespace:
    def __getattr__(self, name):
        found = getattr(np, name)
        is_about_types = isinstance(found, type) or name in ("result_type", "isdtype", "finfo")
        setattr(self, name, found if is_about_types or not callable(found) else listed(found))
        return getattr(self, name)


def front_end(root):
    """`from_numpy` of the checkout at `root`, which is loaded beside any other, with the framework known to it."""
    for name in [name for name in sys.modules if name.startswith("anydiff")]:
        del sys.modules[name]
    sys.path[:0] = [str(root / "src"), str(root / "ext")]
    extend, xp = importlib.import_module("anydiff.extend"), Namespace()

    class Listing(extend.Framework):
        name = "listing"

        def owns(self, cls):
            return cls is Listed

        def namespace(self, like):
            return xp

        def adopt(self, a, device=None, *, copy=False):
            return Listed(np.asarray(a))

        def astype(self, a, dtype):
            return xp.astype(a, dtype)

        def is_traced(self, a):
            return True

        def concrete(self, a):
            return a

        def export(self, a):
            return a.value

    class ListingBackend(extend.Backend):
        framework = Listing()

        @classmethod
        def load_framework(cls):
            return cls.framework

    wrapped = {program: sys.modules["anydiff"].from_numpy(program) for program in PROGRAMS}
    for function in wrapped.values():
        own_seconds(function)  # Whatever it imports on first use must come from this checkout.
    return wrapped, ListingBackend


def own_seconds(function):
    p, data = Listed(np.array([1.5, 0.3, 0.6])), np.linspace(0.1, 0.9, TURNS)
    CALLS.clear()
    start = time.process_time()
    function(p, data)
    middle = time.process_time()
    for call, args, kwargs in CALLS.copy():
        call(*args, **kwargs)
    return 2 * middle - start - time.process_time()


if __name__ == "__main__":
    here = Path(__file__).parent.parent
    (theirs, _kept), (ours, _) = front_end(Path(sys.argv[1]) if sys.argv[1:] else here), front_end(here)
    ratios = []
    for program, operations in PROGRAMS.items():
        times = [[own_seconds(each[program]) for each in (ours, theirs)] for _ in range(ROUNDS)]
        mine, other = np.array(paired(times)) / (operations * TURNS)
        ratios.append(mine / other)
        report(program.__name__, (mine / other, mine, other))
    print(f"geometric mean {np.exp(np.mean(np.log(ratios))):.2f}  target {TARGET:.2f}")
