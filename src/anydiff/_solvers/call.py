"""`Call`: what the front end holds when NumPy code calls a solver."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from scipy.optimize import OptimizeResult

from anydiff._numpy import refusals
from anydiff._numpy.functions.shared import held
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.trace import Trace, running
from anydiff._numpy.values import dummy, inexact, lift
from anydiff._protocol.arrays import Spec
from anydiff._protocol.retries import outcome
from anydiff._solvers.capture import Capture, fingerprint
from anydiff._solvers.problem import Problem
from anydiff._solvers.rule import Solve, plainly
from anydiff._solvers.stores import Copy
from anydiff._values.arrays import spec_of
from anydiff._values.frames import public_name, running_line
from anydiff._values.observations import note_own_derivative
from anydiff.errors import UntraceableError

Read = Callable[[Any, str], Sequence[Any]]
FLOAT, INTEGER, BOOLEAN = (Spec((), name) for name in ("float64", "int64", "bool"))


class Call:
    """`solver(**arguments)`. Its `callback` is the function, in the form that its `Problem` wants, of those."""

    def __init__(
        self, solver: Any, arguments: dict[str, Any], callback: Any, name: str | None = None
    ) -> None:
        assert running.trace is not None
        self.trace: Trace = running.trace
        self._capture = Capture()
        self._callback = self._capture.add(callback)
        self._call = self._capture.add(functools.partial(solver, **arguments))
        members = tuple(self._capture.uncopied)
        self._uncopied = members, fingerprint(members) if members else None
        proxies = [a for a in self._call.values if type(a) is Proxy]
        self.is_traced = bool(proxies)
        self.is_abstract = any(a.is_abstract for a in proxies)
        """Whether some values are not known, as while compiling. Then there is no `result`."""
        self.name = name or public_name(solver.__module__, solver.__name__)
        self.where = f"{self.name}, called at {running_line().place},"
        if self.is_traced and self.trace.recording:
            self.trace.recording.before_external(is_pure=False)
        self._result: list[Any] = []
        if self.is_abstract and arguments.get("callback") is not None:
            self.needs_values("has a `callback`, which is there for its effects")

    @property
    def callback(self) -> Any:
        return self._callback

    def _plain(self) -> list[Any]:
        return [np.asarray(a.concrete()) if type(a) is Proxy else a for a in self._call.values]

    @property
    def result(self) -> Any:
        """SciPy's own. The callbacks run on a copy, from which what they store is taken over afterwards."""
        if not self._result:
            if self.is_abstract:
                self.needs_values("returns what depends on the values")
            copy = Copy(self._call.template, self._plain())
            try:
                with plainly():
                    self._result.append(copy.root())
            finally:
                if copy.has_changed():
                    lead = next(a for a in self._call.values if type(a) is Proxy and a.dtype.kind == "f")
                    copy.write_back(
                        self._capture.originals, unknown(lead, f"what a callback of {self.name} stores")
                    )
        return self._result[0]

    def needs_values(self, why: str) -> NoReturn:
        self.trace.fail(refusals.unsupported(self.name, f"{why}, and so cannot be compiled"))

    def sample(self, *args: Any) -> Any:
        """What the callback returns or raises, with stand-ins for the values that are not known."""
        values = [np.array(_sample_of(a)) if type(a) is Proxy else a for a in self._callback.values]
        copy = Copy(self._callback.template, values)
        with plainly(), np.errstate(all="ignore"):
            result = outcome(copy.root, *args)
        if copy.has_changed():
            self.needs_values("has a callback that stores something")
        return result

    def apply(
        self,
        problem: type[Problem],
        operands: Sequence[Any],
        read: Read,
        specs: Sequence[Spec],
        known: Any = None,
    ) -> list[Any]:
        """The outputs that `read` takes from the result, the first as a proxy. `specs` serve if there is none."""
        trace, operands = self.trace, [inexact(a).astype(float) for a in operands]
        numbers = [*operands, *self._call.values]
        if not any(type(a) is Proxy and a.is_abstract for a in numbers):
            known = read(self.result, self.where) if known is None else known
            specs = [spec_of(np.asarray(a)) for a in known]
            plain = [np.asarray(a.concrete()) if type(a) is Proxy else a for a in numbers]
        specs = [Spec(spec.shape, trace.available(np.dtype(spec.dtype))) for spec in specs]
        xs, places = _inputs(trace, numbers)
        templates = self._call.template, self._callback.template
        counts = len(operands), len(self._callback.values)
        rule = Solve(
            problem,
            self.where,
            *templates,
            read,
            counts,
            places,
            tuple(map(spec_of, xs)),
            tuple(specs),
            self._uncopied,
        )
        rule.known = None if known is None else (plain, known)
        note_own_derivative()
        y, *others = [Proxy(trace, a) for a in trace.framework.primitive(rule, xs)]
        return [y, *(map(held, others) if known is None else known[1:])]

    def fields(self, absent: str, **fields: Any) -> Any:
        """SciPy's result with these fields replaced. Its other floats, which are `absent`, get no derivative."""
        if self.is_abstract:
            result = _Partial(fields)
            object.__setattr__(result, "lacks", lambda name: name in absent.split() and self._lacks(name))
            return result
        result, lead = self.result, next(a for a in fields.values() if type(a) is Proxy)
        others = [
            k for k in absent.split() if isinstance(result.get(k), (np.ndarray, float)) and k not in fields
        ]
        if others := [k for k in others if np.result_type(result[k]).kind == "f"]:
            zero = unknown(lead, f"{' or '.join(f'`{k}`' for k in others)} in the result of {self.name}")
            result.update({k: result[k] + zero for k in others})
        result.update({k: a for k, a in fields.items() if type(a) is Proxy})
        return result

    def _lacks(self, name: str) -> NoReturn:
        self.needs_values(f"has its `{name}` read")


class _Partial(OptimizeResult):  # type: ignore[misc]
    """The fields that compiled code can have. Reading another makes the function run uncompiled."""

    def __missing__(self, name: str) -> NoReturn:
        object.__getattribute__(self, "lacks")(name)
        raise KeyError(name)


def _sample_of(a: Proxy) -> Any:
    return dummy(a) if (sample := a.tracing.sample(a.native)) is None else sample


def _inputs(trace: Trace, numbers: Sequence[Any]) -> tuple[list[Any], tuple[Any, ...]]:
    """The constants go into one vector, since a compiled call pays for each input."""
    xs: list[Any] = []
    places: list[Any] = []
    constants, start = [np.zeros(1)], 1
    for a in numbers:
        if type(a) is Proxy or (a.dtype.kind == "i" and abs(a).max(initial=0) > 2**24):
            places.append(len(xs))
            xs.append(lift(trace, a))
        else:
            places.append((start, spec_of(a)))
            constants.append(a.ravel())
            start += a.size
    return [*xs, lift(trace, np.concatenate(constants))], tuple(places)


def arguments_of(solver: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """Those that were given, by name."""
    bound = _signature(solver).bind(*args, **kwargs)
    named = dict(bound.arguments)
    for name, parameter in bound.signature.parameters.items():
        if parameter.kind == parameter.VAR_KEYWORD:
            named |= named.pop(name, {})
    return named


_signature = functools.cache(inspect.signature)


@functools.cache
def reading(*keys: str | int | None) -> Read:
    """Reads these fields or items of a result. `None` stands for all of it."""
    return lambda result, _: [result if key is None else result[key] for key in keys]


def as_tuple(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def valued(value: Any, formula: Any) -> Any:
    """`value`, with the derivatives of `formula`, which equals it but for rounding."""
    return value + (formula - held(formula)) if type(formula) is Proxy else value


class _Unknown(Problem):
    """Forward mode cannot tell whether its result will be used, so there it is NaN."""

    def pushforward(self, seeds: Any) -> Any:
        return np.full((len(seeds), 1), np.nan)

    def pullback(self, seeds: Any) -> Any:
        if np.any(seeds != 0):
            raise UntraceableError(
                f"`<f>` depends on {self.where} which has no derivative.",
                "Compute it from the solver's answer, or apply `anydiff.stop_gradient` to it.",
            )
        return np.zeros((len(seeds), self.operands[0].size))


def unknown(cause: Proxy, what: str) -> Any:
    """A zero to add to what depends on `cause` in a way that has no derivative here."""
    return Call(float, {}, None, what).apply(_Unknown, [np.sum(cause)], reading(None), [FLOAT], None)[0]
