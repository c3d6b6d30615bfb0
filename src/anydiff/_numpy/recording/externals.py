"""A call that is kept whole in a recording, and made again through the front end on the backend's arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy import front
from anydiff._numpy.proxy import ARRAY, PYTHON, Proxy
from anydiff._numpy.trace import Contact, Trace, running
from anydiff._numpy.values import load
from anydiff._program.program import Call
from anydiff._program.variables import Variable, apply
from anydiff._protocol.arrays import Arrays
from anydiff._protocol.framework import Framework
from anydiff._values import tree
from anydiff._values.arrays import PYTHON_NUMBERS, cast
from anydiff._values.frozen import freeze


def _is_operand(leaf: Any) -> bool:
    is_numpy = type(leaf) is np.ndarray or isinstance(leaf, np.inexact)
    return leaf.dtype.kind in "biufc" if is_numpy else type(leaf) is Proxy


def _is_result(leaf: Any) -> bool:
    return _is_operand(leaf) or type(leaf) in PYTHON_NUMBERS or isinstance(leaf, (np.integer, np.bool_))


def _sample(leaf: Any) -> Any:
    """As the replayed call will have it, where a traced Python number is an array too."""
    value = leaf.sample() if type(leaf) is Proxy else leaf.copy()
    return np.asarray(value)[()] if type(value) in PYTHON_NUMBERS else value


def external(
    trace: Trace, function: Callable[..., Any], args: Any, kwargs: Any, name: str | None = None
) -> Any:
    """`function(*args, **kwargs)`, where some argument is a proxy. One with a `name` only computes."""
    leaves, structure = tree.flatten((args, kwargs))
    # In a loop a float is an operand, so that it may differ from turn to turn.
    leaves = [np.float64(leaf) if type(leaf) is float and running.turn else load(leaf) for leaf in leaves]
    places = [i for i, leaf in enumerate(leaves) if _is_operand(leaf)]
    others = [None if i in places else leaf for i, leaf in enumerate(leaves)]
    is_scalar = [not isinstance(leaves[i], np.ndarray) for i in places]

    def call(*operands: Any) -> Any:
        given = list(others)
        for i, operand in zip(places, operands, strict=True):
            given[i] = operand
        args, kwargs = tree.unflatten(structure, given)
        return function(*args, **kwargs)

    trace.recording.before_external(name is not None)
    running.trace = None
    try:
        results, shape = tree.flatten(call(*[_sample(leaves[i]) for i in places]))
    finally:
        running.trace = trace
    if not all(_is_result(leaf) or leaf is None or type(leaf) is str for leaf in results):
        trace.recording.needs_framework("a result holds an object that depends on traced values")
    found = [i for i, leaf in enumerate(results) if _is_result(leaf)]
    samples = [np.array(results[i]) for i in found]
    dtypes = [sample.dtype.name for sample in samples]

    def run(framework: Framework, xs: Arrays) -> Arrays:
        xs = [
            (x[()] if scalar else x.copy()) if type(x) is np.ndarray else x
            for x, scalar in zip(xs, is_scalar, strict=True)
        ]
        ys = tree.flatten(front.run(lambda *xs: call(*xs), Contact(lenient=False), *xs))[0]
        ys = [ys[i] if framework.owns(type(ys[i])) else framework.adopt(np.asarray(ys[i])) for i in found]
        return [*map(cast, ys, dtypes)]

    operands = [leaves[i].native if type(leaves[i]) is Proxy else leaves[i] for i in places]
    key = function, structure, tuple(map(freeze, others)), tuple(is_scalar), shape
    variables: tuple[Variable, ...] = apply("call", operands, Call(key, run, name), samples)
    for i, variable in zip(found, variables, strict=True):
        kind = (
            ARRAY
            if type(results[i]) is np.ndarray
            else PYTHON
            if type(results[i]) in PYTHON_NUMBERS
            else None
        )
        results[i] = Proxy(trace, variable, kind=kind)
    return tree.unflatten(shape, results)
