"""`prepare`: an operator with everything but the values settled ahead of the call."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from anydiff import _diagnosis as diagnosis
from anydiff._framework import Arrays
from anydiff._function import Evaluated, Traced
from anydiff._kernels.plain_check import agree
from anydiff._operators import request_for
from anydiff._plan import Plan
from anydiff._registry import BackendSpec, shielded
from anydiff._request import Request
from anydiff._rules import shapes
from anydiff._shortcut import MISS, Shortcut, shortcut_for
from anydiff._suspects import asks_for_types
from anydiff._values import tree
from anydiff._values.arrays import is_abstract, owner
from anydiff._values.call import Frozen, Template, is_frozen, stand_in
from anydiff._values.describe import a_type, name_of
from anydiff._values.layout import Layout, read_input
from anydiff.errors import PreparationMismatchError, UntraceableError

MAX_PLANS = 64
"""How many signatures one prepared operator keeps compiled. The oldest is dropped."""

_CHECKED_SIGNATURES = 16
"""How many of them get the checks of a first run."""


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


def check_signature(expected: Layout, got: Layout) -> None:
    """Raise unless two inputs have the same differentiated leaves. Dicts may differ in order."""
    if got.specs == expected.specs and got.derivative == expected.derivative and got.slots == expected.slots:
        return
    old, new = _by_path(expected), _by_path(got)
    if differing := [path for path in {**new, **old} if old.get(path) != new.get(path)]:
        raise PreparationMismatchError(
            f"`<f>` was prepared for one input and called with another.\n  prepared: {expected}\n  called:   {got}",
            "Call `prepare` again for this input, or convert x to the shape and precision that were prepared.",
            input_type=str(got),
            path=differing[0],
        )


def _by_path(x: Layout) -> dict[tree.Path, Any]:
    paths = tree.paths(x.structure)
    return {paths[slot]: spec for slot, spec in zip(x.slots[: x.active], x.specs, strict=False)}


class Plans:
    """The executor of a prepared operator: one `Plan` for each signature, compiled if that can be done."""

    def __init__(self, request: Request, x: Layout | None = None) -> None:
        self._request, self._x = request, x
        backend = request.backend if request.operator.order == 2 else request.backend.first_order()
        self._compiles = backend.compiles()
        self._plans: dict[Hashable, tuple[Plan, Template]] = {}
        self._function: Traced | Evaluated | None = None
        self._lock = threading.Lock()
        self._warned = request.quiet
        self.shortcut: Shortcut | None = None
        self.obstacle: str | None = None
        """Why the last new signature could not be compiled."""
        self.compiled = False
        """Whether the last call that went through here was served by compiled code."""

    def __call__(self, x: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> Any:
        compiles = self._compiles != "never"
        template, arrays = self._request.read(x, args, kwargs, floats=compiles)
        key = template.key(arrays)
        if (known := self._plans.get(key)) is None:
            if self._x is not None:
                check_signature(self._x, template.x)
            return self._first(key, template, arrays, (x, args, kwargs))
        plan = known[0]
        if compiles and not plan.compiled:
            template, arrays = self._request.read(x, args, kwargs)
        return plan.run(template, arrays)

    def _first(self, key: Hashable, template: Template, arrays: Arrays, call: tuple[Any, Any, Any]) -> Any:
        if len(self._plans) < _CHECKED_SIGNATURES:
            self._function = None  # Another static argument may take another path, which is checked anew.
        if self._compiles != "never" and (plan := self._plan(template, arrays)).host(arrays):
            return plan.run(template, arrays)  # Its compilation is settled by the first call that needs it.
        obstacle = None
        if self._compiles == "try":
            mutable = next((leaf for leaf in template.statics() if not is_frozen(leaf)), None)
            if mutable is not None:
                obstacle = f"it is given {a_type(mutable)}, which could change unnoticed"
        if self._compiles != "never" and obstacle is None:
            try:
                return self._compile(key, template, arrays, call)
            except Exception as error:
                plan = self._plan(template, arrays)
                if self._compiles == "always" or plan.target.recover(error) is not error:
                    raise
                obstacle = diagnosis.summary(error)
        plain = self._request.read(*call) if obstacle else (template, arrays)
        plan = self._plan(*plain)
        result = plan.run(*plain)
        self._keep(key, plan, template, *plain, call)
        self.obstacle = obstacle
        if obstacle and not self._warned:
            self._warned = True
            diagnosis.warn(
                f"`{name_of(self._request.f)}` runs uncompiled, and so more slowly: {obstacle}. "
                "Give the backend compile=False to accept that, or compile=True to insist."
            )
        return result

    def _compile(self, key: Hashable, template: Template, arrays: Arrays, call: tuple[Any, Any, Any]) -> Any:
        request, found = self._request, None
        while True:
            plan = Plan(request, template, arrays, self._function)
            self._function = plan.function
            plan.compile(template, arrays, found or {})
            try:
                with shapes.recording(fresh=True) as wrapped:
                    result = plan.run(template, arrays)
            except Exception as error:
                if found is None and shapes.would_mend(error):
                    plain = request.read(*call)
                    with shapes.recording() as found, plan.target.eagerly():
                        self._plan(*plain).run(*plain)
                elif getattr(request.backend, "mode", None) == "auto" and plan.target.lacks_mode(error):
                    # A compiler may be the first to find that an operation has no forward mode.
                    reverse = dataclasses.replace(request.backend, **{"mode": "reverse"})
                    request = dataclasses.replace(request, backend=reverse)
                else:
                    raise
            else:
                has_floats = any(type(a) in (float, complex) for a in arrays)
                if shapes.LATE in wrapped or (has_floats and asks_for_types(request.f)):
                    self._check_compiled(result, call)
                self._keep(key, plan, template, template, arrays, call)
                return result

    def _check_compiled(self, result: Any, call: tuple[Any, Any, Any]) -> None:
        """Compilation turns floats into arrays and runs wrapped functions later, which a function may notice."""
        plain = self._request.read(*call)
        if any(map(is_abstract, plain[1])):
            return
        both = [r[0] if self._request.has_aux else r for r in (result, self._plan(*plain).run(*plain))]
        compiled, expected = (
            [a for a in tree.flatten(r)[0] if owner(a) and not is_abstract(a)] for r in both
        )
        if not agree(compiled, expected, roughly=True):
            raise UntraceableError(
                "`<f>` gives another result when compiled: it asks for the type of its float arguments, or "
                "changes what a wrapped function reads after calling it.",
                "Pass wrapped functions what they need as arguments, or use compile=False.",
            )

    def _plan(self, template: Template, arrays: Arrays) -> Plan:
        plan = Plan(self._request, template, arrays, self._function)
        self._function = plan.function
        return plan

    def _keep(
        self,
        key: Hashable,
        plan: Plan,
        keyed: Template,
        template: Template,
        arrays: Arrays,
        call: tuple[Any, Any, Any],
    ) -> None:
        with self._lock:
            self._plans[key] = plan, keyed
            if len(self._plans) > MAX_PLANS:
                del self._plans[next(iter(self._plans))]
        self.compiled = plan.compiled
        self.shortcut = None if call[2] else shortcut_for(plan, template, arrays, (call[0], *call[1]))
