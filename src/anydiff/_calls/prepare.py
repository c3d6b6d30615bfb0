"""`prepare`: an operator with everything but the values settled ahead of the call."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from anydiff._calls.operators import request_for
from anydiff._calls.request import Request
from anydiff._calls.shortcut import MISS, Shortcut
from anydiff._calls.signatures import Plans, check_signature
from anydiff._protocol.registry import BackendSpec, shielded
from anydiff._values.arguments import stand_in
from anydiff._values.describe import name_of
from anydiff._values.frozen import Frozen
from anydiff._values.layout import Layout, read_input


class Prepared(Frozen):
    """What `prepare` returns. Call it with what follows the backend: `(x, [seed,] *args, kwargs=None)`.

    Keywords given to `prepare` apply to every call that gives none. It is safe to share between threads.
    """

    def __init__(self, request: Request, x: Layout, kwargs: Mapping[str, Any] | None) -> None:
        self._request, self._x, self._kwargs = request, x, kwargs
        self._executor = request.backend._delegate(request) or Plans(request, x)
        self._shortcut: Shortcut | None = None

    def __call__(self, x: Any, /, *args: Any, kwargs: Mapping[str, Any] | None = None) -> Any:
        try:
            if self._shortcut and kwargs is None and (result := self._shortcut(x, args)) is not MISS:
                return result
            if (leaf := stand_in((x, args, kwargs))) is not None:
                return leaf.__anydiff_call__(self, (x, *args), {"kwargs": kwargs})
            if not isinstance(self._executor, Plans):
                check_signature(self._x, read_input(x)[0])
            result = shielded(self._executor)(x, args, self._kwargs if kwargs is None else kwargs)
            if not self._kwargs:
                self._shortcut = getattr(self._executor, "shortcut", None)
            return result
        except Exception as error:
            failure = self._request.explain_failure(error, self._x)
        try:
            raise failure
        finally:
            del failure

    def __getattr__(self, name: str) -> Any:
        """What the backend adds, such as the `pattern` of a sparse operator."""
        if name in getattr(vars(self).get("_executor"), "public", ()):
            return getattr(self._executor, name)
        raise AttributeError(f"'Prepared' object has no attribute {name!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        return Prepared, (self._request, self._x, self._kwargs)

    def __repr__(self) -> str:
        request = self._request
        return (
            f"<Prepared {request.operator.name} of {name_of(request.f)} by {request.backend} for {self._x}>"
        )


def prepare(
    op: Callable[..., Any],
    f: Callable[..., Any],
    backend: BackendSpec,
    x: Any,
    /,
    *args: Any,
    has_aux: bool = False,
    kwargs: Mapping[str, Any] | None = None,
) -> Prepared:
    """Run `op` once, compiling it where the backend can, and return it ready for more values like `x`.

    New arguments always count. What `f` reads from closures, globals or its own attributes may be frozen
    by compilation, so pass whatever changes as an argument.

    >>> import anydiff as ad, numpy as np
    >>> grad = ad.prepare(ad.gradient, lambda x, a: a * (x**2).sum(), ad.Jax(), np.zeros(2), 1.0)
    >>> grad(np.array([1.0, 2.0]), 3.0)
    array([ 6., 12.])
    """
    request = dataclasses.replace(request_for(op, f, backend, has_aux), prepared=True)
    try:
        prepared = Prepared(request, read_input(x)[0], kwargs)
        prepared(x, *args)
    except Exception as error:
        raise request.explain_failure(error) from error.__cause__
    return prepared
