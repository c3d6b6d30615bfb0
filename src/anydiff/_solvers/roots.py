"""The root finders, from `brentq` to `root`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from anydiff._numpy.calls import callee
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.trace import refuse
from anydiff._numpy.values import array, concrete
from anydiff._protocol.arrays import Spec
from anydiff._solvers.call import BOOLEAN, FLOAT, INTEGER, Call, as_tuple, reading
from anydiff._solvers.equations import Root
from anydiff._solvers.problem import flat
from anydiff._solvers.template import Captured, Static
from anydiff._wrappers.implicit import implicit

_MOST_DENSE = 500
"""With more unknowns, `implicit` solves the linear system, which it need not form."""


def at_vector(f: Any, args: Any, shape: Static, has_slopes: bool, y: Any) -> Any:
    """`f` as a function of a vector. With no `shape`, it takes a Python float."""
    value = callee(f)(y[0].item() if shape.value is None else y.reshape(shape.value), *args)
    return value[0] if has_slopes else value


def _less_itself(f: Any, y: Any) -> Any:
    return flat(f(y)) - y


def includes(slopes: Any) -> bool:
    """Whether an option such as `jac` says that the function returns its derivative too."""
    return not (callable(slopes) or isinstance(slopes, str) or slopes is None) and bool(slopes)


def _call(solver: Any, given: dict[str, Any], shape: Any, has_slopes: bool = False) -> Call:
    f, args = next(iter(given.values())), given.get("args", ())
    args = tuple(args) if solver.__name__ in ("newton", "fixed_point") else as_tuple(args)
    residual = functools.partial(at_vector, f, args, Static(shape), has_slopes)
    is_fixed_point = solver.__name__ == "fixed_point"
    return Call(solver, given, functools.partial(_less_itself, residual) if is_fixed_point else residual)


def _root(call: Call, shape: tuple[int, ...], key: Any, *others: tuple[Any, Spec]) -> list[Any]:
    """The root, which is at `key` in SciPy's result, and the `others`."""
    size = int(np.prod(shape))
    answer = (
        call.sample(np.ones(size)) if call.is_abstract else call.result if key is None else call.result[key]
    )
    if not isinstance(answer, Exception) and np.iscomplexobj(answer):
        refuse(call.name, "has no derivative for complex unknowns", "Solve for the real and imaginary parts.")
    read = reading(key, *[name for name, _ in others])
    if size <= _MOST_DENSE:
        return call.apply(Root, [], read, [Spec(shape, "float64"), *[spec for _, spec in others]])
    found, *rest = read(call.result, call.where)
    traced = tuple([i for i, a in enumerate(call.callback.values) if type(a) is Proxy])
    if not traced:
        return [found, *rest]
    callback = call.callback._replace(values=concrete(call.callback.values), active=traced)
    root = implicit(lambda p: np.ravel(found), functools.partial(_at_parameters, callback))
    return [callee(root)(call.callback._replace(active=traced).p).reshape(np.shape(found)), *rest]


def _at_parameters(callback: Captured, y: Any, p: Any) -> Any:
    return flat(callback.at(p)(y))


def _with_more(call: Call, given: dict[str, Any], shape: tuple[int, ...]) -> tuple[Any, tuple[Any, ...]]:
    """The root, and the rest of the tuple that `full_output` asks for."""
    if given.get("full_output"):
        return _root(call, np.shape(call.result[0]), 0)[0], tuple(call.result[1:])
    return _root(call, shape, None)[0], ()


def scalar(solver: Any, given: dict[str, Any]) -> Any:
    """`brentq` and the other bracketing methods, and `newton`."""
    shape = array(given.get("x0", 0.0)).shape
    call = _call(solver, given, shape or None)
    if not call.is_traced:
        return NotImplemented
    y, more = _with_more(call, given, shape)
    y = y if "x0" in given else y.item()
    if not more:
        return y
    if len(more) > 1:
        return type(call.result)(y, *more)
    more[0].root = y
    return y, more[0]


def vector(solver: Any, given: dict[str, Any]) -> Any:
    """`fsolve`, `fixed_point`, and those like `newton_krylov`."""
    start = array(given["xin" if "xin" in given else "x0"])
    shape = (start.size,) if solver.__name__ == "fsolve" else start.shape
    call = _call(solver, given, shape)
    if not call.is_traced:
        return NotImplemented
    y, more = _with_more(call, given, shape)
    return (y, *more) if more else y


def root_scalar(solver: Any, given: dict[str, Any]) -> Any:
    call = _call(solver, given, None, includes(given.get("fprime")) or includes(given.get("fprime2")))
    if not call.is_traced:
        return NotImplemented
    others = {"converged": BOOLEAN, "iterations": INTEGER, "function_calls": INTEGER}
    y, *rest = _root(call, (), "root", *others.items())
    return call.fields("flag method", root=y.item(), **dict(zip(others, rest, strict=True)))


def root(solver: Any, given: dict[str, Any]) -> Any:
    start = array(given["x0"])
    is_flattened = given.get("method", "hybr").lower() in ("hybr", "lm")
    shape = (start.size,) if is_flattened else start.shape
    call = _call(solver, given, shape, includes(given.get("jac")))
    if not call.is_traced:
        return NotImplemented
    others = {"success": BOOLEAN, "nfev": INTEGER}
    if not call.is_abstract or given.get("method", "hybr").lower() == "hybr":
        others["fun"] = Spec(shape, FLOAT.dtype)  # The residual stays zero.
    x, *rest = _root(call, shape, "x", *others.items())
    fields = dict(zip(others, rest, strict=True))
    return call.fields("fun message status method nit njev fjac r qtf cov_x ipvt", x=x, **fields)
