"""A function that failed on each route that was open to it: finding out why, by running it on plain arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from anydiff._kernels.usage import reporting_to
from anydiff._protocol.arrays import Arrays
from anydiff._protocol.framework import NUMPY, Framework
from anydiff._protocol.registry import loaded_frameworks
from anydiff._protocol.retries import outcome
from anydiff._running import blame
from anydiff._running.evaluated import Caller
from anydiff._values import frames
from anydiff._values.arrays import convert, eps_of, owner, real_vector, spec_of, value_of
from anydiff._values.observations import observing
from anydiff.errors import UntraceableError

if TYPE_CHECKING:
    from anydiff._numpy.trace import Contact

_ABOUT_TYPES = (TypeError, AttributeError)


class Failure:
    """The errors of one run, by route."""

    def __init__(
        self, f: Callable[..., Any], framework: Framework, holds_numpy: bool, call: Caller, arrays: Arrays
    ) -> None:
        self._f, self._framework, self._holds_numpy = f, framework, holds_numpy
        self._call, self._arrays = call, arrays
        self._errors: dict[str, Exception] = {}
        self._asked_for_native = False

    def add(self, route: str, error: Exception, contact: Contact | None) -> None:
        self._errors[route] = error
        self._asked_for_native |= bool(contact and contact.asked_for_native)

    def why(self, route: str) -> str:
        """The reason for `route`, which has worked."""
        kind, error = ("NumPy", self._errors["numpy"]) if route == "native" else (self._framework.name, None)
        return f"it does not run on {kind} arrays ({blame.summary(error or self._errors['native'])})"

    @functools.cached_property
    def _values(self) -> Arrays | None:
        values = [value_of(a) if owner(a) else a for a in self._arrays]
        return None if any(value is None for value in values) else values

    def _outcome_on(self, kind: Framework, values: Arrays) -> Any:
        def run() -> Any:
            with reporting_to(None), observing(None), kind.scope(True):
                return self._call(self._f, [convert(a, kind, copy=True) if owner(a) else a for a in values])

        return outcome(run)

    def _error_on(self, kind: Framework, values: Arrays) -> Exception | None:
        result = self._outcome_on(kind, values)
        return result if isinstance(result, Exception) else None

    def check_meaning(self, outputs: Arrays) -> None:
        """Refuse the front end's `outputs` if the call on the caller's own kind of array gives others."""
        if self._values is None or isinstance(
            plain := self._outcome_on(self._framework, self._values), Exception
        ):
            return
        ours, own = real_vector(outputs), real_vector(plain[0])
        tolerance = eps_of(map(spec_of, outputs)) ** 0.5 * np.max(abs(own), initial=0, where=np.isfinite(own))
        if ours.shape != own.shape or not np.allclose(ours, own, 0, tolerance, equal_nan=True):
            raise blame.judged(self._verdict_on_native(native := self._errors["native"], native))

    @functools.cached_property
    def on_numpy(self) -> Exception | None:
        """What the plain call raises. While compiling there are no values, and the front end speaks for it."""
        if self._values is None:
            return self._errors.get("numpy") or self._errors.get("mixed")
        return self._error_on(NUMPY, self._values)

    def _works_on(self, error: Exception) -> Framework | None:
        """A framework on whose untraced arrays the function runs. If there is one, tracing it is what failed."""
        if self._values is None:
            return None
        # Some frameworks' functions take NumPy arrays too, so one that the error came from is tried first.
        others = [kind for kind in loaded_frameworks() if kind is not self._framework]
        named = [kind for kind in others if blame.passed_through(error, kind.host().requires)]
        # JAX clamps an index and torch takes any integer, so only a fault of types is a reason to try them.
        unnamed = others if isinstance(error, _ABOUT_TYPES) else []
        for kind in dict.fromkeys((*named, NUMPY, self._framework, *unnamed)):
            if (self.on_numpy if kind is NUMPY else self._error_on(kind, self._values)) is None:
                return kind
        return named[0] if named and unnamed else None

    def verdict(self) -> Exception:
        """The error for the user."""
        *_, last = self._errors.values()
        if blame.is_judged(last):
            return last
        if "native" in self._errors:
            return self._verdict_on_native(self._errors["native"], last)
        if isinstance(last, UntraceableError) or blame.is_final(last):
            return last
        if self._framework.blames_trace(last) or self.on_numpy is None:
            error = blame.untraceable(last, self._framework, NUMPY)
            if frames.origin_of(frames.traceback_of(last)[-1].tb_frame) not in ("framework", "anydiff"):
                vars(error)["_is_opaque"] = True  # It is a proxy that the code could not take.
            return error
        return blame.closure(self.on_numpy) if blame.met_a_tracer(self.on_numpy) else self.on_numpy

    def _verdict_on_native(self, native: Exception, last: Exception) -> Exception:
        framework = self._framework
        if last is native and (not self._holds_numpy or self._asked_for_native):
            return last
        if any(kind.blames_trace(native) for kind in loaded_frameworks() if kind is not framework):
            return blame.closure(native)
        works_on = self._works_on(native)
        refusals = [error for error in (last, native) if isinstance(error, UntraceableError)]
        if works_on is None and not blame.is_about_tracing(last, framework):
            return self._own_error(native, last)
        if refusals and works_on in (None, NUMPY, framework):
            # Where the framework's own code was cut, the front end has nothing to add.
            return refusals[-1] if works_on is framework else refusals[0]
        return blame.untraceable(native, framework, works_on)

    def _own_error(self, native: Exception, last: Exception) -> Exception:
        """The function runs on no arrays at all. Its own error is the one on those that it was written for."""
        own, traced = self.on_numpy or last, blame.is_about_tracing(native, self._framework)
        if blame.are_alike(own, native):
            return own if self._holds_numpy else native
        lacks_method = isinstance(own, AttributeError) and hasattr(self._arrays[0], own.name or "")
        if (
            self._asked_for_native
            or lacks_method
            or (isinstance(own, _ABOUT_TYPES) and not self._holds_numpy)
        ):
            return last if traced else native
        return own if traced else blame.with_both(own, native, self._framework)
