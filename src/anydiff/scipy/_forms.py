"""SciPy's calling conventions, turned into functions of their first argument.

The NumPy front end treats this module as the user's code, so that it follows these calls.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


def around(form: Function, f: Function) -> Function:
    """`form` applied to `f`. It can be pickled, and messages call it by the name of `f`."""
    adapted = functools.partial(form, f)
    vars(adapted)["__wrapped__"] = f
    return adapted


def value_alone(f: Function, x: Any, *args: Any) -> Any:
    return f(x, *args)[0]


def gradient_alone(f: Function, x: Any, *args: Any) -> Any:
    return f(x, *args)[1]


def in_floats(f: Function, /, *args: Any, **kwargs: Any) -> Any:
    """SciPy reads integers in an output as floats, so they too need their rows in a Jacobian."""
    return _floats(f(*args, **kwargs))


def _floats(y: Any) -> Any:
    if isinstance(y, (list, tuple, range)):
        return [_floats(part) for part in y]
    if type(y) is dict:
        return {key: _floats(part) for key, part in y.items()}
    if isinstance(y, int) or getattr(getattr(y, "dtype", None), "kind", "f") in "biu":
        return y * 1.0
    return y


def state_first(f: Function, y: Any, t: Any, *args: Any) -> Any:
    return f(t, y, *args)


def one_column(f: Function, t: Any, y: Any, *args: Any) -> Any:
    return f(t, y[:, None], *args)


def real_part_first(f: Function, real: Any, imaginary: Any, *args: Any) -> Any:
    return f(real + 1j * imaginary, *args)


def parameters_first(f: Function, parameters: Any, xdata: Any) -> Any:
    return f(xdata, *[parameters[i] for i in range(parameters.shape[0])])


def lagrangian(c: Function, x: Any, multipliers: Any, *args: Any) -> Any:
    return _weighted(c(x, *args), multipliers, 0)[0]


def _weighted(y: Any, weights: Any, start: int) -> tuple[Any, int]:
    """The sum of the entries of `y`, each times the next of the weights; and where those end."""
    if isinstance(y, (list, tuple, dict)):
        total = 0.0
        for part in y.values() if isinstance(y, dict) else y:
            term, start = _weighted(part, weights, start)
            total = total + term
        return total, start
    shape = tuple(getattr(y, "shape", ()))
    if not shape:
        return y * weights[start], start + 1
    end = start + math.prod(shape)
    return (y * weights[start:end].reshape(shape)).sum(), end
