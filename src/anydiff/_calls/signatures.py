"""The executor of a prepared operator, which keeps a plan for each signature that it is called with."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from anydiff._calls.plan import Plan
from anydiff._calls.request import Request
from anydiff._calls.shortcut import Shortcut, shortcut_for
from anydiff._kernels.plain_check import agree
from anydiff._protocol.framework import Arrays
from anydiff._running import blame
from anydiff._running.route import Evaluated, Traced
from anydiff._running.suspects import asks_for_types
from anydiff._values import tree
from anydiff._values.arguments import Arguments
from anydiff._values.arrays import is_abstract, owner
from anydiff._values.describe import a_type, name_of
from anydiff._values.frozen import is_frozen
from anydiff._values.layout import Layout
from anydiff._wrappers import shapes
from anydiff.errors import PreparationMismatchError, UntraceableError

MAX_PLANS = 64
"""How many signatures one prepared operator keeps compiled. The oldest is dropped."""

_CHECKED_SIGNATURES = 16
"""How many of them get the checks of a first run."""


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
    """One `Plan` for each signature, compiled if that can be done."""

    def __init__(self, request: Request, x: Layout | None = None) -> None:
        self._request, self._x = request, x
        backend = request.backend if request.operator.order == 2 else request.backend.first_order()
        self._compiles = backend.compiles()
        self._plans: dict[Hashable, tuple[Plan, Arguments]] = {}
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
        arguments, arrays = self._request.read(x, args, kwargs, floats=compiles)
        key = arguments.key(arrays)
        if (known := self._plans.get(key)) is None:
            if self._x is not None:
                check_signature(self._x, arguments.x)
            return self._first(key, arguments, arrays, (x, args, kwargs))
        plan = known[0]
        if compiles and not plan.compiled:
            arguments, arrays = self._request.read(x, args, kwargs)
        return plan.run(arguments, arrays)

    def _first(self, key: Hashable, arguments: Arguments, arrays: Arrays, call: tuple[Any, Any, Any]) -> Any:
        if len(self._plans) < _CHECKED_SIGNATURES:
            self._function = None  # Another static argument may take another path, which is checked anew.
        if self._compiles != "never" and (plan := self._plan(arguments, arrays)).host(arrays):
            return plan.run(arguments, arrays)  # Its compilation is settled by the first call that needs it.
        obstacle = None
        if self._compiles == "try":
            mutable = next((leaf for leaf in arguments.statics() if not is_frozen(leaf)), None)
            if mutable is not None:
                obstacle = f"it is given {a_type(mutable)}, which could change unnoticed"
        if self._compiles != "never" and obstacle is None:
            try:
                return self._compile(key, arguments, arrays, call)
            except Exception as error:
                plan = self._plan(arguments, arrays)
                if self._compiles == "always" or plan.target.recover(error) is not error:
                    raise
                obstacle = blame.summary(error)
        plain = self._request.read(*call) if obstacle else (arguments, arrays)
        plan = self._plan(*plain)
        result = plan.run(*plain)
        self._keep(key, plan, arguments, *plain, call)
        self.obstacle = obstacle
        if obstacle and not self._warned:
            self._warned = True
            blame.warn(
                f"`{name_of(self._request.f)}` runs uncompiled, and so more slowly: {obstacle}. "
                "Give the backend compile=False to accept that, or compile=True to insist."
            )
        return result

    def _compile(
        self, key: Hashable, arguments: Arguments, arrays: Arrays, call: tuple[Any, Any, Any]
    ) -> Any:
        request, found = self._request, None
        while True:
            plan = Plan(request, arguments, arrays, self._function)
            self._function = plan.function
            plan.compile(arguments, arrays, found or {})
            try:
                with shapes.recording(fresh=True) as wrapped:
                    result = plan.run(arguments, arrays)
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
                self._keep(key, plan, arguments, arguments, arrays, call)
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

    def _plan(self, arguments: Arguments, arrays: Arrays) -> Plan:
        plan = Plan(self._request, arguments, arrays, self._function)
        self._function = plan.function
        return plan

    def _keep(
        self,
        key: Hashable,
        plan: Plan,
        keyed: Arguments,
        arguments: Arguments,
        arrays: Arrays,
        call: tuple[Any, Any, Any],
    ) -> None:
        with self._lock:
            self._plans[key] = plan, keyed
            if len(self._plans) > MAX_PLANS:
                del self._plans[next(iter(self._plans))]
        self.compiled = plan.compiled
        self.shortcut = None if call[2] else shortcut_for(plan, arguments, arrays, (call[0], *call[1]))
