"""autograd's boxes, as the core needs them. Its plain arrays are NumPy's."""

from __future__ import annotations

from typing import Any

import numpy as np

from anydiff.extend import Array, Arrays, Backend, Framework, Rule, Runner, Spec
from anydiff_autograd import _boxes, _transforms
from anydiff_autograd._backend import Autograd
from anydiff_autograd._internals import NO_MODE, ArrayBox, DictBox, SequenceBox, getval
from anydiff_autograd._namespace import namespace
from anydiff_autograd._runner import make_runner


def _fingerprint(a: Any) -> Any:
    while type(a) is ArrayBox:  # A box is slow to tell these itself.
        a = a._value
    return Framework.fingerprint(np.asarray(a))


class AutogradFramework(Framework):
    name = "autograd"
    traces_numpy = True

    fingerprint = staticmethod(_fingerprint)

    # For the backend, which reaches them without importing the framework itself.
    pushforward = staticmethod(_transforms.pushforward)
    pullback = staticmethod(_transforms.pullback)
    linearize = staticmethod(_transforms.linearize)

    def owns(self, cls: type) -> bool:
        return issubclass(cls, ArrayBox)

    def namespace(self, like: Array) -> Any:
        _boxes.join(like)
        return namespace

    def special(self) -> Any:
        from anydiff_autograd._special import special

        return special

    def spec(self, a: Array) -> Spec:
        value = a._value if type(a) is ArrayBox else a
        return super().spec(value if isinstance(value, (np.ndarray, np.generic)) else self.concrete(value))

    def export(self, a: Array) -> Array:
        return self.concrete(a)

    def copy(self, a: Array) -> Array:
        return a if isinstance(a, ArrayBox) else super().copy(a)

    def astype(self, a: Array, dtype: str) -> Array:
        return namespace.astype(a, np.dtype(dtype))

    def split_tree(self, node: Any) -> Any:
        """Under its own `grad`, autograd boxes a whole container."""
        if isinstance(node, DictBox):
            keys = tuple(getval(node))
            return [node[key] for key in keys], keys, (dict, keys)
        if isinstance(node, SequenceBox):
            return [node[i] for i in range(len(node))], tuple(range(len(node))), (type(getval(node)), None)
        return None

    def join_tree(self, recipe: Any, children: Any) -> Any:
        return dict(zip(recipe[1], children, strict=True)) if recipe[0] is dict else recipe[0](children)

    def is_traced(self, a: Array) -> bool:
        return isinstance(a, ArrayBox)

    def concrete(self, a: Array) -> Array:
        return _transforms.fitted(getval(a))

    def stop_gradient(self, a: Array) -> Array:
        return self.copy(self.concrete(a))

    def host(self) -> Backend:
        return Autograd()

    def primitive(self, rule: Rule, xs: Arrays) -> Arrays:
        from anydiff_autograd._primitive import bind

        for x in xs:
            _boxes.join(x)
        return bind(rule, xs)

    def runner(self, check_cuts: bool) -> Runner:
        return make_runner()

    def lacks_mode(self, error: Exception) -> bool:
        return type(error) is NotImplementedError and str(error).startswith(NO_MODE)


AUTOGRAD = AutogradFramework()
