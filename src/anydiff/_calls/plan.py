"""One call of an operator: arrays go to the backend's framework, through a kernel, and back placement."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from operator import is_not
from typing import Any

from anydiff._calls.computation import Computation
from anydiff._calls.request import Request
from anydiff._kernels.plain_check import takes_another_path
from anydiff._protocol.framework import NO_SCOPE, NUMPY, Array, Arrays, Framework
from anydiff._protocol.registry import framework_for, shielded
from anydiff._running import blame
from anydiff._running.route import Evaluated, Traced, runnable
from anydiff._values.arguments import Arguments
from anydiff._values.arrays import (
    convert,
    device_beside,
    framework_of,
    hand_over,
    is_abstract,
    is_on_host,
    owner,
)
from anydiff._values.coordinates import Coordinates
from anydiff._values.placement import host_of, place, placement_of
from anydiff._wrappers import shapes
from anydiff.errors import UntraceableError


class Plan:
    """All that is settled about calls with one signature."""

    def __init__(
        self,
        request: Request,
        arguments: Arguments,
        arrays: Arrays,
        function: Traced | Evaluated | None = None,
    ) -> None:
        self.request = request
        self.placement = placement = placement_of(arrays[: arguments.x.active])
        bound = request.backend.bind(Coordinates(arguments.x))
        inner = bound.first_order()
        self._backend, outer = (
            (bound, bound.second_order()[0]) if request.operator.order == 2 else (inner, inner)
        )
        self.target, self._runs_on = framework_for(outer), framework_for(inner)
        is_new = function is None
        if function is None or not inner.exact:
            function = runnable(request.f, inner, placement.framework, placement.x64, placement.device)
        self.function = function
        self._x64, self._leaves = placement.x64, placement.framework is not self.target
        self._compiled: Callable[..., Arrays] | None = None
        self._builds: list[Callable[[Arrays], Any]] = []
        """What makes the result from the compiled function's arrays, once that has been traced."""
        self._compute = Computation(request, self._backend, function, placement)
        self._moves = self._moves_for(arguments, arrays)
        # These may be traced by a framework that the backend cannot nest in.
        native = (None, NUMPY, self.target if outer.exact else None)
        self._foreign = [i for i, a in enumerate(arrays) if owner(a) not in native]
        self._casts = any(map(is_not, place(arguments, arrays, placement, self._runs_on)[1], arrays))
        if (
            is_new
            and isinstance(function, Traced)
            and takes_another_path(request.f, inner, request.has_aux, arguments, arrays, placement)
        ):
            function.use_front_end()

    def _moves_for(self, arguments: Arguments, arrays: Arrays) -> list[tuple[int, Framework]]:
        """Which arrays go to which framework. NumPy's integers in `x` stay as they are."""
        active, count = arguments.x.active, len(arguments.x.slots)
        seeds = range(count, count + (arguments.seed.active if arguments.seed else 0))
        moves = []
        for index, a in enumerate(arrays):
            wanted = self.target if index < active or index in seeds else self._runs_on
            stays = owner(a) is NUMPY and (active <= index < count or wanted.traces_numpy)
            if owner(a) not in (None, wanted) and not stays:
                moves.append((index, wanted))
        return moves

    @property
    def compiled(self) -> bool:
        return self._compiled is not None

    def compile(self, arguments: Arguments, arrays: Arrays, found: shapes.Shapes) -> None:
        """`found` is what wrapped functions returned at the point of preparation."""
        arguments = place(arguments, arrays, self.placement, self._runs_on)[0]
        compute, builds = self._compute, self._builds

        # It must not refer to the plan: a cycle would keep the compiled code until a full collection.
        def traced(*arrays: Array) -> Arrays:
            with shapes.known(found):
                build, results = compute(arguments, arrays)
            builds[:] = [build]
            return tuple(results)

        self._compiled, compute.may_learn = self._backend.first_order().jit(traced), False
        if self.target.jit_takes_numpy:
            foreign = [i for i, _ in self._moves if i in self._foreign]
            self._moves = [(i, NUMPY if is_on_host(arrays[i]) else self.target) for i in foreign]
            if all(to is NUMPY for _, to in self._moves) and not any(owner(a) is self.target for a in arrays):
                self._compiled = self.target.for_numpy(self._compiled)

    def entry(self, arguments: Arguments) -> Callable[[Arrays], Any]:
        """`run` for one arguments, with every step left out that its signature does not need."""
        compiled, target, x64, scope = self._compiled, self.target, self._x64, self.target.scope
        if compiled is None or self._moves or self._casts or self._foreign:
            return lambda arrays: shielded(self.run)(arguments, arrays)
        if self.placement.framework is NUMPY:
            return target.fetching(compiled, x64, self._builds[0])
        finish = self._finish if self._leaves or target.calls_back() else self._builds[0]

        def direct(arrays: Arrays) -> Any:
            if (settings := scope(x64)) is NO_SCOPE:
                return finish(compiled(*arrays))
            with settings:
                return finish(compiled(*arrays))

        return direct

    def run(self, arguments: Arguments, arrays: Arrays) -> Any:
        if self._foreign and (host := self.host(arrays)):
            return _hosted(self.request, host, arguments, arrays)
        if (settings := self.target.scope(self._x64, self._leaves)) is NO_SCOPE:
            return self._run(arguments, arrays)
        with settings:
            return self._run(arguments, arrays)

    def host(self, arrays: Arrays) -> Framework | None:
        """The framework that needs the result's derivative. A graph is no such need if the result leaves it."""
        foreign = [arrays[i] for i in self._foreign]
        return host_of(
            [a for a in foreign if owner(a) is self.placement.framework or framework_of(a).is_live(a)]
        )

    def _run(self, arguments: Arguments, arrays: Arrays) -> Any:
        if self._casts:
            arguments, arrays = place(arguments, arrays, self.placement, self._runs_on)
        if self._moves:
            arrays = list(arrays)
            for index, target in self._moves:
                arrays[index] = convert(arrays[index], target, device_beside(arrays[0], target))
        if self._compiled:
            return self._finish(self._compiled(*arrays))
        try:
            build, results = self._compute(arguments, arrays)
        except UntraceableError as error:
            if not shapes.would_mend(error) or any(map(is_abstract, arrays)):
                raise
            with shapes.recording(), self.target.eagerly():
                build, results = self._compute(arguments, arrays)
        if self._compute.routine and not self._leaves:
            return build(results)
        self.target.wait(results)
        return build(self._send_home(results))

    def _finish(self, results: Arrays) -> Any:
        """The operator's result from the compiled function's."""
        self.target.wait(results)
        if self._leaves:
            framework, device, _ = self.placement
            results = [a if self.target.is_live(a) else hand_over(a, framework, device) for a in results]
        return self._builds[0](results)

    def _send_home(self, results: Arrays) -> Arrays:
        results = self.placement.receive(results, self._leaves)
        if isinstance(self.function, Evaluated) and (closed_over := self.function.closed_over):
            self.function.closed_over = []
            if (framework := framework_of(closed_over[0])) is self.placement.framework:
                error = blame.closure()
                blame.annotate(error, self.request.f, self.request.backend)
                return framework.tether(results, closed_over, error)
        return results


def _hosted(request: Request, host: Framework, arguments: Arguments, arrays: Arrays) -> Any:
    """Serve a call whose arguments another framework traces: that one runs the operator, on `f` wrapped."""
    from anydiff._wrappers.differentiate_with import Guest

    guest = Guest(request.f, request.backend, request.has_aux, request.operator.scalar)
    placement = placement_of([a for a in arrays if owner(a) is host])
    arguments, arrays = place(arguments, arrays, placement, host)
    arrays = [
        convert(a, host, placement.device) if i < arguments.x.active else a for i, a in enumerate(arrays)
    ]
    return Plan(dataclasses.replace(request, f=guest, backend=host.host()), arguments, arrays).run(
        arguments, arrays
    )
