"""A plan whose middle step goes through the backend's compiler."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._calls import doubts
from anydiff._calls.plan import Plan
from anydiff._calls.results import Build
from anydiff._kernels.usage import reporting_to
from anydiff._protocol.arrays import Array, Arrays, Flat
from anydiff._protocol.backend import Backend
from anydiff._protocol.execution import NO_SCOPE
from anydiff._protocol.framework import NUMPY
from anydiff._protocol.retries import retrying
from anydiff._running.evaluated import Evaluated
from anydiff._running.flat import FlatFunction
from anydiff._running.route import Traced
from anydiff._values import tree
from anydiff._values.arguments import Arguments
from anydiff._values.arrays import framework_of, hand_over, is_abstract, is_on_host, owner, to_numpy
from anydiff._values.observations import observing
from anydiff._wrappers import shapes
from anydiff.errors import UntraceableError


class CompiledPlan(Plan):
    """It holds on to the arguments that are no arrays, so it serves only calls in which those are equal."""

    compiled = True

    def compile(self, arguments: Arguments, arrays: Arrays, found: shapes.Shapes) -> None:
        """`found` is what wrapped functions returned at the point of preparation."""
        placed = arguments._replace(x=arguments.x._replace(specs=self.specs))
        builds: list[Build] = []
        # The compiled function holds a copy of the plan: a cycle would keep its code until a full collection.
        compute = copy.copy(self).compute

        def traced(*arrays: Array) -> Arrays:
            with shapes.known(found):
                build, computed = compute(placed, arrays)
            builds[:] = [build]
            return tuple(computed)

        self._builds, self._jitted = builds, self.bound.first_order().jit(traced)
        if self.target.jit_takes_numpy:
            foreign = [i for i, _ in self.moves if i in self.foreign]
            self.moves = [(i, NUMPY if is_on_host(arrays[i]) else self.target) for i in foreign]
            if all(to is NUMPY for _, to in self.moves) and not any(owner(a) is self.target for a in arrays):
                self._jitted = self.target.for_numpy(self._jitted)

    def _serving(self, arguments: Arguments) -> Flat:
        jitted, target, x64, scope = self._jitted, self.target, self.x64, self.target.scope
        leaves = self.leaves
        # What builds the result is known once the function has been traced.
        build = self._builds[0] if self._builds else lambda computed: self._builds[0](computed)
        if self.placement.framework is NUMPY and target.jit_takes_numpy:
            return target.fetching(jitted, x64, build)
        finish = self._finish if self.leaves or target.calls_back() or not self._builds else build

        def run(arrays: Arrays) -> Any:
            if (settings := scope(x64, leaves)) is NO_SCOPE:
                return finish(jitted(*arrays))
            with settings:
                return finish(jitted(*arrays))

        return run

    def _finish(self, computed: Arrays) -> Any:
        self.target.wait(computed)
        if self.leaves:
            framework, device, _ = self.placement
            computed = [a if self.target.is_live(a) else hand_over(a, framework, device) for a in computed]
        return self._builds[0](computed)


class Compilation:
    """The first call of a `CompiledPlan`, which may show that it has to be compiled in another way."""

    def __init__(
        self, make: Callable[[Backend], CompiledPlan], backend: Backend, eagerly: Callable[[], Any]
    ) -> None:
        self._make, self._eagerly = make, eagerly
        self.plan = make(backend)
        self._found: shapes.Shapes | None = None

    def run(self, arguments: Arguments, arrays: Arrays) -> Any:
        with shapes.recording(fresh=True) as wrapped:
            result = retrying(self._attempt, self._mend, arguments, arrays)
        # The front end's proxies pass for floats, and a framework's tracers do not.
        has_floats = self.plan.function.route == "native" and any(type(a) in (float, complex) for a in arrays)
        if (shapes.LATE in wrapped or has_floats) and not any(map(is_abstract, arrays)):
            self._check(result)
        if self._falls_short(result, arrays):
            self._call_plainly(arguments, arrays)
        return result

    def _falls_short(self, result: Any, arrays: Arrays) -> bool:
        """Whether the plain call would have stored something, or may have raised where compiled code gives NaN."""
        function = self.plan.function
        if not isinstance(function, Traced) or function.route != "numpy":
            return False
        is_plain = all(framework_of(a) is NUMPY for a in arrays)
        return is_plain and (function.undid_store or not doubts.is_finite(result))

    def _call_plainly(self, arguments: Arguments, arrays: Arrays) -> None:
        function = Evaluated(self.plan.function.f, [NUMPY], True)
        plain = FlatFunction(function, arguments, arguments.constants(arrays), self.plan.has_aux)
        with reporting_to(None), observing(None), np.errstate(all="ignore"):
            plain(arrays[: arguments.x.active])

    def _attempt(self, arguments: Arguments, arrays: Arrays) -> Any:
        self.plan.compile(arguments, arrays, self._found or shapes.current()[0] or {})
        return self.plan.bind(arguments)(arrays)

    def _mend(self, error: Exception) -> bool:
        plan = self.plan
        if self._found is None and shapes.would_mend(error):
            with shapes.recording(fresh=True) as self._found, plan.target.eagerly():
                self._eagerly()
            return True
        if getattr(plan.backend, "mode", None) == "auto" and plan.target.lacks_mode(error):
            # A compiler may be the first to find that an operation has no forward mode.
            self.plan = self._make(dataclasses.replace(plan.backend, **{"mode": "reverse"}))
            return True
        return plan.narrow(error)

    def _check(self, result: Any) -> None:
        """Compilation turns floats into arrays and runs wrapped functions later, which a function may notice."""
        both = [each[0] if self.plan.has_aux else each for each in (result, self._eagerly())]
        compiled, expected = (
            [a for a in tree.flatten(each)[0] if owner(a) and not is_abstract(a)] for each in both
        )
        if len(compiled) != len(expected) or not all(map(_roughly_equal, compiled, expected)):
            raise UntraceableError(
                "`<f>` gives another result when compiled: it asks for the type of its float arguments, or "
                "changes what a wrapped function reads after calling it.",
                "Pass wrapped functions what they need as arguments, or use compile=False.",
            )


def _roughly_equal(compiled: Array, expected: Array) -> bool:
    """Equal to what finite differences can repeat."""
    a, b = np.asarray(to_numpy(compiled)), np.asarray(to_numpy(expected))
    if a.shape != b.shape or b.dtype.kind not in "fc":
        return a.shape == b.shape
    eps, scale = np.finfo(b.dtype).eps, np.max(np.abs(b), initial=0, where=np.isfinite(b))
    return np.allclose(a, b, 0, eps**0.2 * scale + eps**0.4, equal_nan=True)
