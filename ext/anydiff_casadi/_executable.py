"""Evaluating expressions on NumPy arrays, with the least overhead, from any thread."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from anydiff.extend import Arrays
from anydiff_casadi import _primitive
from anydiff_casadi._array import SXArray, column_of
from anydiff_casadi._trace import Variable


class _Workspace(NamedTuple):
    inputs: list[Any]
    run: Callable[[], None]
    readers: list[Callable[[], Any]]
    owned: Any
    """CasADi holds bare pointers to this."""


class Executable:
    """A CasADi `Function` from the values of `variables` to those of `outputs`."""

    def __init__(
        self, variables: Sequence[Variable], outputs: Sequence[SXArray], callbacks: list[Any]
    ) -> None:
        # An alias is listed by each variable that it stands for.
        owners = {id(s): (s, i) for i, variable in enumerate(variables) for s in variable.symbols}
        self.symbols, self.sources = [s for s, _ in owners.values()], [i for _, i in owners.values()]
        """Each input of the `Function`, and which variable it is."""
        self.function = ca.Function("f", self.symbols, [column_of([y for y in outputs if y.trace])])
        self._shapes = [variable.shape for variable in variables]
        self._outputs = [(y.shape, y.dtype, None if y.trace else y.value) for y in outputs]
        self.callbacks = callbacks
        self._idle: list[_Workspace] = []
        """A workspace serves one call at a time."""

    def __call__(self, arrays: Arrays) -> list[Any]:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self._workspace()
        inputs, run, readers, _ = workspace
        if len(inputs) == 1:  # The loop would add a tenth to a small call.
            inputs[0][...] = arrays[0]
        else:
            for slot, a in zip(inputs, arrays, strict=True):
                slot[...] = a
        run()
        results = [*map(operator.call, readers)]
        self._idle.append(workspace)
        return results

    def _workspace(self) -> _Workspace:
        buffer, run = self.function.buffer()
        inputs, output = [np.zeros(shape) for shape in self._shapes], np.zeros(self.function.nnz_out(0))
        for i, source in enumerate(self.sources):
            buffer.set_arg(i, inputs[source].reshape(-1).data)
        buffer.set_res(0, output.data)
        sizes = [int(np.prod(shape)) if value is None else 0 for shape, _, value in self._outputs]
        readers = [
            _reader(output[end - size : end].reshape(shape) if value is None else np.array(value), dtype)
            for (shape, dtype, value), size, end in zip(
                self._outputs, sizes, itertools.accumulate(sizes), strict=True
            )
        ]
        if self.callbacks:
            run = functools.partial(_primitive.reraising, run)
        return _Workspace(inputs, run, readers, (buffer, output))


def _reader(view: Any, dtype: np.dtype[Any]) -> Callable[[], Any]:
    """What copies `view` out, as a NumPy array or scalar."""
    if view.ndim:
        return view.copy if view.dtype == dtype else functools.partial(view.astype, dtype)
    if view.dtype == dtype:
        return functools.partial(view.__getitem__, ())
    if dtype.kind == "b":
        return lambda: np.True_ if view else np.False_
    return lambda: dtype.type(view.item())
