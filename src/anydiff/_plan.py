"""One call of an operator: arrays go to the backend's framework, through a kernel, and back home."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from anydiff import _diagnosis as diagnosis
from anydiff._backend import Backend
from anydiff._framework import NUMPY, Array, Arrays
from anydiff._function import Evaluated, Traced, runnable
from anydiff._kernels.first_order import Kernel
from anydiff._kernels.subject import Part, Subject
from anydiff._registry import framework_for, loaded_frameworks
from anydiff._rules import shapes
from anydiff._values.arrays import convert, framework_of, hand_over, is_abstract, owner
from anydiff._values.call import Template, read_call
from anydiff._values.coordinates import Coordinates
from anydiff._values.home import at_home, home_of, host_of


class Operator(NamedTuple):
    name: str
    kernel: Kernel
    keep: tuple[int, ...]
    """Which of the kernel's results it returns."""
    seeded: bool = False
    order: int = 1
    scalar: bool = False
    """Whether `f` must return one real number."""


@dataclasses.dataclass(frozen=True)
class Request:
    """What is asked, apart from the arguments."""

    operator: Operator
    f: Callable[..., Any]
    backend: Backend
    has_aux: bool = False
    prepared: bool = False
    quiet: bool = False
    """Whether to keep from warning that it cannot be compiled."""

    def read(
        self, x: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None, floats: bool = False
    ) -> tuple[Template, list[Array]]:
        return read_call(x, args, kwargs, seeded=self.operator.seeded, floats=floats, detach_models=True)

    def explain_failure(self, error: Exception, x: object = None) -> BaseException:
        """What to raise for `error`: a wrapped function's exception as itself, any other with the call's facts."""
        failure: BaseException = error
        for framework in loaded_frameworks():
            if isinstance(failure, Exception):
                failure = framework.recover(failure)
            if isinstance(failure, Exception) and framework.lacks_mode(failure):
                failure, cause = diagnosis.missing_mode(failure, self.backend), failure
                failure.__cause__ = cause
        diagnosis.annotate(failure, self.f, self.backend, x)
        diagnosis.trim(failure)
        return failure


class Executor(Protocol):
    """Serves one `Request`, once or time after time."""

    def __call__(self, x: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> Any: ...


class Plan:
    """All that is settled about calls with one signature."""

    def __init__(
        self, request: Request, template: Template, arrays: Arrays, function: Traced | Evaluated | None = None
    ) -> None:
        self.request = request
        self.home = home = home_of(arrays[: template.x.active])
        self._backend = request.backend.bind(Coordinates(template.x))
        inner = self._backend.first_order()
        outer = self._backend.second_order()[0] if request.operator.order == 2 else inner
        if request.operator.order == 1:
            self._backend = inner
        self.target, self._runs_on = framework_for(outer), framework_for(inner)
        self._mixed = self.target is not self._runs_on
        self._replays = not outer.exact or "reverse" not in outer.modes()
        if function is None or not inner.exact:
            function = runnable(request.f, inner, home.framework, home.wide, home.device)
        self.function = function
        self.compiled: Callable[..., Arrays] | None = None
        self._build: Callable[[Arrays], Any] | None = None
        # Which arrays need converting, and which may be traced by a framework that the backend cannot nest in.
        count, active = len(template.x.slots), template.x.active
        self._moves = [
            (i, wanted)
            for i, a in enumerate(arrays)
            if (source := owner(a))
            and source is not (wanted := self.target if self._is_outer(template, i) else self._runs_on)
            and not (source is NUMPY and active <= i < count)
        ]
        self._foreign = [
            i
            for i, a in enumerate(arrays)
            if owner(a) not in (None, NUMPY, self.target if outer.exact else None)
        ]
        self._casts = any(
            a is not b for a, b in zip(at_home(template, arrays, home, self._runs_on)[1], arrays, strict=True)
        )

    @staticmethod
    def _is_outer(template: Template, index: int) -> bool:
        count = len(template.x.slots)
        return index < template.x.active or count <= index < count + (
            template.seed.active if template.seed else 0
        )

    def compile(self, template: Template, arrays: Arrays, found: shapes.Shapes) -> None:
        """`found` is what wrapped functions returned at the point of preparation."""
        template = at_home(template, arrays, self.home, self._runs_on)[0]

        def traced(*arrays: Array) -> Arrays:
            with shapes.known(found):
                self._build, results = self._compute(template, arrays)
            return tuple(results)

        self.compiled = self._backend.first_order().jit(traced)
        if self.target.jit_takes_numpy:
            self._moves = [(i, to) for i, to in self._moves if i in self._foreign]

    def is_direct(self) -> bool:
        """Whether the compiled function takes the caller's arrays as they are."""
        return self.compiled is not None and not (self._moves or self._casts or self._foreign)

    def run(self, template: Template, arrays: Arrays) -> Any:
        if self._foreign and host_of([arrays[i] for i in self._foreign]):
            return _hosted(self.request, template, arrays)
        home = self.home
        with self.target.scope(home.wide, home.framework is not self.target):
            if self._casts:
                template, arrays = at_home(template, arrays, home, self._runs_on)
            if self._moves:
                arrays = list(arrays)
                for index, target in self._moves:
                    arrays[index] = self._move(arrays[index], target)
            if self.compiled:
                return self.finish(self.compiled(*arrays))
            try:
                build, results = self._compute(template, arrays)
            except shapes.UnknownShapeError:
                if any(map(is_abstract, arrays)):
                    raise
                with shapes.recording(), self.target.eagerly():
                    build, results = self._compute(template, arrays)
            self.target.wait(results)
            return build(self._send_home(results))

    def _move(self, a: Array, target: Any) -> Array:
        if self.compiled and target.jit_takes_numpy and not self.home.device:
            return convert(a, NUMPY)
        if target is NUMPY or not self._mixed:
            return convert(a, target)
        with target.scope(self.home.wide, True):
            return convert(a, target)

    def finish(self, results: Arrays) -> Any:
        """The operator's result from the compiled function's."""
        assert self._build is not None
        self.target.wait(results)
        framework, device, _ = self.home
        if framework is not self.target:
            results = [a if self.target.is_live(a) else hand_over(a, framework, device) for a in results]
        return self._build(results)

    def _compute(self, template: Template, arrays: Arrays) -> Part:
        operator, active, count, seed = self.request.operator, template.x.active, len(template.x.slots), None
        constants = arrays[active:]
        if template.seed:
            end = count + template.seed.active
            seed, constants = template.seed.fill(arrays[count:end]), [*arrays[active:count], *arrays[end:]]
        replay = (self._runs_on.replay() or self.home.framework.replay()) if self._replays else None
        f = Subject(
            self.function, self._runs_on, template, constants, self.home.real, self.request.has_aux, replay
        )
        parts, carried = operator.kernel(self._backend, f, arrays[:active], seed)
        part = (
            parts[operator.keep[0]]
            if len(operator.keep) == 1
            else _together([parts[i] for i in operator.keep])
        )
        return _together([part, f.aux(carried)]) if self.request.has_aux else part

    def _send_home(self, results: Arrays) -> Arrays:
        framework, device, _ = self.home
        if framework is self.target and framework is not NUMPY:
            return [a if owner(a) is framework else convert(a, framework, device, copy=True) for a in results]
        # A result that an enclosing transformation traces through a closure must stay in its framework.
        results = [
            a if framework_of(a).is_live(a) else convert(a, framework, device, copy=True) for a in results
        ]
        if isinstance(self.function, Evaluated) and self.function.strays and framework is not NUMPY:
            error = diagnosis.closure()
            diagnosis.annotate(error, self.request.f, self.request.backend)
            strays, self.function.strays = self.function.strays, []
            return framework_of(strays[0]).tether(results, strays, error)
        return results


def _together(parts: Sequence[Part]) -> Part:
    builds, counts = [build for build, _ in parts], [len(arrays) for _, arrays in parts]

    def build_all(arrays: Arrays) -> tuple[Any, ...]:
        results, start = [], 0
        for build, count in zip(builds, counts, strict=True):
            results.append(build(arrays[start : start + count]))
            start += count
        return tuple(results)

    return build_all, [a for _, arrays in parts for a in arrays]


def _hosted(request: Request, template: Template, arrays: Arrays) -> Any:
    """Serve a call whose arguments another framework traces: that one runs the operator, on `f` wrapped."""
    from anydiff._rules.differentiate_with import Guest

    host = host_of(arrays)
    assert host is not None
    guest = Guest(request.f, request.backend, request.has_aux, request.operator.scalar)
    home = home_of([a for a in arrays if owner(a) is host])
    template, arrays = at_home(template, arrays, home, host)
    arrays = [convert(a, host, home.device) if i < template.x.active else a for i, a in enumerate(arrays)]
    return Plan(dataclasses.replace(request, f=guest, backend=host.host()), template, arrays).run(
        template, arrays
    )
