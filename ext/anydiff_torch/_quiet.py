"""Keeps NumPy from warning about a run that is about to be given up.

`Tensor.__array__` takes no `copy`, which `numpy.dot` and others warn about before torch refuses the traced tensor.
NumPy looks for that method on the instance, so the tensors of a watched run get one of their own until it ends.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any, Self

from torch import Tensor

from anydiff.extend import Arrays


def _to_numpy(tensor: weakref.ref[Any], dtype: Any = None, copy: bool | None = None) -> Any:
    own: Any = tensor()
    array = type(own).__array__(own, dtype)
    return array.copy() if copy else array


class QuietConversions:
    """Within it, `xs` and the tensors that are added take `copy` in `__array__`."""

    def __init__(self, xs: Arrays) -> None:
        self._added: list[weakref.ref[Tensor]] = []
        for x in xs:
            self._give_method(x)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for ref in self._added:
            if (tensor := ref()) is not None:
                vars(tensor).pop("__array__", None)

    def add(self, result: object) -> None:
        """Take in the result of an operation. One that is off the graph may be copied or saved, and is left alone."""
        for tensor in result if isinstance(result, tuple) else (result,):
            if isinstance(tensor, Tensor) and tensor.grad_fn is not None:
                self._give_method(tensor)

    def _give_method(self, tensor: object) -> None:
        if isinstance(tensor, Tensor):
            self._added.append(ref := weakref.ref(tensor))
            vars(tensor)["__array__"] = functools.partial(_to_numpy, ref)
