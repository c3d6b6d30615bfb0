"""Which arrays the user's function is run on. This file alone decides it.

- `numpy`: the caller holds NumPy values, so the plain call defines the function. The front end carries it out.
- `native`: the function gets the backend's own arrays, because the caller holds a framework's, or because it cannot
  run on NumPy's.
- `mixed`: it runs on neither alone. The front end takes it, and lets it call the framework's methods too.
- `plain`: the backend only evaluates it.

If the framework `leaks`, the front end follows a native run too, so that no value leaves the trace unnoticed.
After its first run, NumPy code skips the front end if `proof.py` shows that the result would be the same.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from anydiff._protocol.arrays import Arrays
from anydiff._protocol.backend import Backend
from anydiff._protocol.execution import Lender, Runner
from anydiff._protocol.framework import NUMPY
from anydiff._protocol.registry import framework_for, loaded_frameworks
from anydiff._protocol.retries import outcome
from anydiff._running import blame, links
from anydiff._running.evaluated import Caller, Evaluated
from anydiff._running.failures import Failure
from anydiff._running.proof import Proof, proof_for
from anydiff._values import frames
from anydiff._values.arrays import convert, device_beside, owner
from anydiff._values.placement import Placement, at_precision_of

if TYPE_CHECKING:
    from anydiff._numpy.trace import Contact

Route: TypeAlias = Literal["numpy", "native", "mixed"]

_ABOUT_VALUES = (NameError, ArithmeticError, np.linalg.LinAlgError, Warning)
"""Another kind of array could only hide these."""


def routed(
    f: Callable[..., Any], backend: Backend, placement: Placement, holds_numpy: bool
) -> Traced | Evaluated:
    """`f` as `backend` needs it, for a caller whose arrays have this `placement`."""
    if backend.exact:
        return Traced(f, backend, placement, holds_numpy)
    kinds = (NUMPY,) if holds_numpy else (placement.framework, NUMPY)
    return Evaluated(f, (*kinds, *loaded_frameworks()), placement.x64, placement.device)


class NeedsPrecisionOfX(Exception):
    """A function that was allowed float64 beside a narrower `x` has turned out to use the framework itself."""


class Traced:
    """A function that an exact backend sees into. It keeps to the route that last worked."""

    def __init__(
        self, f: Callable[..., Any], backend: Backend, placement: Placement, holds_numpy: bool
    ) -> None:
        self.f, self.framework, self.holds_numpy = f, framework_for(backend), holds_numpy
        self.route: Route = "numpy" if holds_numpy else "native"
        self.why = "it is given NumPy values" if holds_numpy else "it is given a framework's arrays"
        self.widened = False
        """Whether its next run is in a float64 scope although `x` is narrower, as only NumPy code may be."""
        self.undid_store = False
        """Whether its last run had no values to leave where the plain call leaves some."""
        self._placement, self._lender = placement, Lender()
        self._checks_link = self._checks_cuts = getattr(backend, "check_cuts", True)
        self._is_watched = self._checks_cuts and self.framework.leaks
        self._has_run = False
        self._proof: Proof | None = None
        self._runners: dict[tuple[Route, bool], Runner] = {}

    @frames.entrance
    def run(self, call: Caller, xs: Arrays, constants: Arrays) -> tuple[Arrays, Any]:
        if self._proof and not isinstance(result := outcome(self._by_proof, call, xs, constants), Exception):
            return result
        route, contact, failure = self.route, None, None
        while True:
            if route == "native":
                result = outcome(self._natively, call, xs, constants)
            else:
                contact = _front_end().Contact(lenient=route == "mixed")
                result = outcome(self._through_front_end, contact, call, xs, constants)
            if self.widened:
                self._check_precision(route, contact)
            if not isinstance(result, Exception):
                self.undid_store = bool(route == "numpy" and contact and contact.undid_store)
                if route == "numpy" and not self._has_run and contact and not contact.did_more:
                    self._proof = proof_for(self.f, self.framework)
                self._has_run = True
                if failure:
                    if (
                        route == "mixed"
                        and contact
                        and contact.used_ambiguous_method
                        and not self.holds_numpy
                    ):
                        failure.check_meaning(result[0])
                    self.route, self.why = route, failure.why(route)
                return result
            if self.framework.lacks_mode(result) or self.framework.recover(result) is not result:
                raise result
            failure = failure or Failure(self.f, self.framework, self.holds_numpy, call, [*xs, *constants])
            failure.add(route, result, contact)
            if (following := self._after(route, result, contact, failure)) is None:
                raise blame.judged(failure.verdict())
            route = following

    def _after(
        self, route: Route, error: Exception, contact: Contact | None, failure: Failure
    ) -> Route | None:
        """The route that is left when one has failed."""
        if route == "mixed" or blame.is_judged(error):
            return None
        if route == "native":
            return None if blame.is_final(error) else "mixed"
        assert contact is not None
        if contact.asked_for_native:
            return "native"
        if blame.is_final(error):
            return None
        if blame.is_about_tracing(error, self.framework) or (own := failure.on_numpy) is None:
            # The plain call runs, but the front end cannot follow it. Only a framework's code may do better.
            return "native" if contact.called_framework else None
        if self.framework.traces_numpy and not contact.called_framework:
            return None  # Code for this framework runs on NumPy's arrays too, so the error is the function's own.
        # A method such as torch's `x.max(0)` may have been meant, which makes NumPy's fail in many ways.
        has_other_methods = bool(self.framework.unlike_numpy) and not isinstance(own, _ABOUT_VALUES)
        return "native" if has_other_methods or isinstance(own, (TypeError, AttributeError)) else None

    def use_front_end(self) -> bool:
        """Leave the native route, whose tape forbids a write that NumPy allows. Returns whether that is a change."""
        if self.route != "native":
            return False
        self.route, self.why = "mixed", "it writes to an array that its pullback needs"
        return True

    def _check_precision(self, route: Route, contact: Contact | None) -> None:
        self.widened = False
        if route != "numpy" or (contact and (contact.called_framework or contact.asked_for_native)):
            raise NeedsPrecisionOfX

    def _runner(self, route: Route, has_inputs: bool) -> Runner:
        """A runner checks only its first run, so each route has its own."""
        if (runner := self._runners.get(key := (route, has_inputs))) is None:
            runner = self._runners[key] = self.framework.runner(self._checks_cuts and has_inputs)
        return runner

    def _natively(self, call: Caller, xs: Arrays, constants: Arrays) -> tuple[Arrays, Any]:
        if constants and self.holds_numpy:
            constants = self._converted(constants, xs)
        runner, f = self._runner("native", bool(xs)), self.f
        if self._is_watched:
            f = functools.partial(_front_end().watch, f)

        def invoke(xs: Arrays, constants: Arrays) -> tuple[Arrays, Any]:
            return call(f, [*xs, *constants])

        if not (self._checks_link and xs):
            return runner(invoke, xs, constants)
        result = links.checked(lambda xs: runner(invoke, xs, constants), xs, self.framework)
        self._checks_link = False
        return result

    def direct(self) -> tuple[Callable[..., Any], Runner] | None:
        """The function in a form that takes the framework's arrays as they are, with its runner, if it has one."""
        if self.route == "native" and not (self._checks_link or self._is_watched):
            return self.f, self._runner("native", True)
        return (self._proof.call, self._runner("native", True)) if self._proof else None

    def _by_proof(self, call: Caller, xs: Arrays, constants: Arrays) -> tuple[Arrays, Any]:
        """A run without the front end. It stores nothing, so after any failure the front end can take over."""
        assert self._proof is not None
        f, runner = self._proof.call, self._runner("native", bool(xs))
        return runner(lambda xs, constants: call(f, [*xs, *constants]), xs, constants)

    def _converted(self, constants: Arrays, xs: Arrays) -> Arrays:
        """NumPy's arrays among the further arguments, in a form that mixes with the framework's."""
        framework = self.framework
        device = device_beside(xs[0], framework) if xs else None
        constants = [at_precision_of(self._placement, c) if owner(c) else c for c in constants]
        if framework.traces_numpy:
            return constants
        return [convert(c, framework, device) if owner(c) else c for c in constants]

    def _through_front_end(
        self, contact: Contact, call: Caller, xs: Arrays, constants: Arrays
    ) -> tuple[Arrays, Any]:
        f = functools.partial(_front_end().run, self.f, contact)
        runner = self._runner("mixed" if contact.lenient else "numpy", bool(xs))
        if contact.lenient:
            constants = self._converted(constants, xs) if self.holds_numpy else constants
            return runner(lambda xs, constants: call(f, [*xs, *constants]), xs, constants)

        def run(_: Arrays, constants: Arrays) -> tuple[Arrays, Any]:
            # The runner watches any calls of the framework for cuts. NumPy's errors are not for it to mend,
            # so they pass through it as a result with no outputs.
            def invoke(xs: Arrays, _: Arrays) -> tuple[Arrays, Any]:
                result = outcome(call, f, [*xs, *constants])
                return ((), result) if isinstance(result, Exception) else result

            outputs, extra = runner(invoke, xs, ())
            if isinstance(extra, Exception):
                raise extra
            return outputs, extra

        return self._lender(run, (), constants) if constants else run((), ())


@functools.cache
def _front_end() -> Any:
    """It takes a while to import, which code on a framework's arrays is spared."""
    from anydiff import _numpy

    return _numpy
