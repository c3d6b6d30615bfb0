"""One call of an operator: arrays go to the backend's framework, through a kernel, and back to where `x` is."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from operator import is_not
from typing import TYPE_CHECKING, Any

from anydiff._calls import results, stored
from anydiff._calls.operator import Operator
from anydiff._calls.results import Result
from anydiff._protocol.arrays import Arrays, Flat
from anydiff._protocol.backend import Backend
from anydiff._protocol.execution import NO_SCOPE
from anydiff._protocol.framework import NUMPY, Framework
from anydiff._protocol.registry import framework_for, shielded
from anydiff._protocol.retries import retrying
from anydiff._running import blame
from anydiff._running.evaluated import Evaluated
from anydiff._running.flat import FlatFunction
from anydiff._running.replayed import Replayed
from anydiff._running.route import NeedsPrecisionOfX, Traced, routed
from anydiff._running.settled import Unsettled, settled
from anydiff._values.arguments import Arguments
from anydiff._values.arrays import convert, device_beside, framework_of, is_abstract, owner
from anydiff._values.coordinates import TreeCoordinates
from anydiff._values.placement import host_of, place, placement_of
from anydiff._wrappers import shapes
from anydiff._wrappers.differentiate_with import Guest

if TYPE_CHECKING:
    from anydiff._numpy.recording import Recording


class Plan:
    """All that is settled about the calls with one signature. `bind` gives the function that serves them."""

    compiled = False

    def __init__(
        self,
        operator: Operator,
        f: Callable[..., Any],
        backend: Backend,
        has_aux: bool,
        arguments: Arguments,
        arrays: Arrays,
        holds_numpy: bool,
        recording: Recording | None = None,
    ) -> None:
        self.operator, self.backend, self.has_aux, self.holds_numpy = operator, backend, has_aux, holds_numpy
        self.placement = placement = placement_of(arrays[: arguments.x.active])
        bound = backend.bind(TreeCoordinates(arguments.x))
        inner = bound.first_order()
        self.bound, outer = (bound, bound.second_order()[0]) if operator.order == 2 else (inner, inner)
        self.target, self._runs_on = framework_for(outer), framework_for(inner)
        self.function = (
            Replayed(f, inner, placement, recording)
            if recording
            else routed(f, inner, placement, holds_numpy)
        )
        self.leaves = placement.framework is not self.target
        """Whether the results go to another framework than the one that computes them."""
        # A backend puts a derivative that is like `x` where `x` is.
        self._stays = (
            isinstance(self.function, Traced)
            and not (self.leaves or has_aux or self.target is NUMPY)
            and all(operator.forms[i] is results.like_x for i in operator.keep)
            and all(map(placement.holds, arrays[: arguments.x.active]))
        )
        self.x64 = placement.x64
        if isinstance(self.function, Traced) and holds_numpy and self.target.scope(True) is not NO_SCOPE:
            # NumPy computes in float64 wherever an operand is.
            self.x64, self.function.widened = True, not placement.x64
        # NumPy code gets its constants as they are.
        self._constants_on = NUMPY if holds_numpy else self._runs_on
        placed, cast = place(arguments, arrays, placement, self._constants_on)
        self.specs, self.casts = placed.x.specs, any(map(is_not, cast, arrays))
        self.moves = self._moves_for(arguments, arrays)
        native = (None, NUMPY, self.target if outer.exact else None)
        self.foreign = [i for i, a in enumerate(arrays) if owner(a) not in native]
        """The arrays that may be traced by a framework that the backend cannot nest in."""
        self._evaluate = operator.kernel(self.bound, placed.x)
        if operator.stores:
            self._evaluate = functools.partial(stored.store, self, self._evaluate)
        self._replays = not outer.exact or "reverse" not in outer.modes()
        self._may_settle = not (self.compiled or self._replays)
        self._settled: FlatFunction | None = None
        self.remedy: Callable[[], AbstractContextManager[Any]] | None = None

    def _moves_for(self, arguments: Arguments, arrays: Arrays) -> list[tuple[int, Framework]]:
        """Which arrays go to which framework. NumPy's integers in `x` stay as they are."""
        active, count = arguments.x.active, len(arguments.x.slots)
        seeds = range(count, count + (arguments.seed.active if arguments.seed else 0))
        moves = []
        for index, a in enumerate(arrays):
            is_constant = index >= active and index not in seeds
            wanted = self._runs_on if is_constant else self.target
            stays = wanted.traces_numpy or (is_constant and (index < count or self.holds_numpy))
            if owner(a) not in (None, wanted) and not (stays and owner(a) is NUMPY):
                moves.append((index, wanted))
        return moves

    def bind(self, arguments: Arguments) -> Flat:
        """`arrays -> the operator's result`, with no step that this signature does not need."""
        placed = arguments._replace(x=arguments.x._replace(specs=self.specs)) if self.casts else arguments
        run = serve = self._serving(placed)
        if self.moves or self.casts:
            run = functools.partial(self._moved, run, arguments)
        if self.foreign:
            run = functools.partial(self._unless_hosted, run, arguments)
        return run if run is serve and self.compiled else lambda arrays: shielded(run)(arrays)

    def run_like(self, other: Plan) -> None:
        """Take over what `other` has found out about running the function, and so skip the checks of a first run."""
        if isinstance(self.function, Traced) and (other.holds_numpy, other.placement) == (
            self.holds_numpy,
            self.placement,
        ):
            self.function, self.x64 = other.function, other.x64

    def first_call(self, arguments: Arguments, arrays: Arrays) -> Any:
        return retrying(lambda: self.bind(arguments)(arrays), self.narrow)

    def narrow(self, error: Exception) -> bool:
        """Give up float64 beside a narrower `x`, if that is what `error` asks for."""
        if isinstance(error, NeedsPrecisionOfX):
            self.x64 = self.placement.x64
        return isinstance(error, NeedsPrecisionOfX)

    # The steps of a call, from the outside in.

    def host(self, arrays: Arrays) -> Framework | None:
        """The framework that needs the result's derivative. A graph is no such need if the result leaves it."""
        foreign = [arrays[i] for i in self.foreign]
        return host_of(
            [a for a in foreign if owner(a) is self.placement.framework or framework_of(a).is_live(a)]
        )

    def _unless_hosted(self, run: Flat, arguments: Arguments, arrays: Arrays) -> Any:
        """If another framework traces the arguments, that one runs the operator, on `f` wrapped."""
        if (host := self.host(arrays)) is None:
            return run(arrays)
        guest = Guest(self.function.f, self.backend, self.has_aux, self.operator.scalar, self.holds_numpy)
        placement = placement_of([a for a in arrays if owner(a) is host])
        arguments, arrays = place(arguments, arrays, placement, host)
        arrays[: arguments.x.active] = [
            convert(a, host, placement.device) for a in arrays[: arguments.x.active]
        ]
        plan = Plan(self.operator, guest, host.host(), self.has_aux, arguments, arrays, False)
        return plan.first_call(arguments, arrays)

    def _moved(self, run: Flat, arguments: Arguments, arrays: Arrays) -> Any:
        arrays = (
            place(arguments, arrays, self.placement, self._constants_on)[1] if self.casts else list(arrays)
        )
        for index, target in self.moves:
            arrays[index] = convert(arrays[index], target, device_beside(arrays[0], target))
        return run(arrays)

    def _serving(self, arguments: Arguments) -> Flat:
        target, x64, leaves, compute = self.target, self.x64, self.leaves, self.compute

        def in_scope(arrays: Arrays) -> Any:
            build, computed = retrying(compute, functools.partial(self.mend, arrays), arguments, arrays)
            target.wait(computed)
            return build(computed if self._stays else self.sent_back(computed))

        def run(arrays: Arrays) -> Any:
            if (settings := target.scope(x64, leaves)) is NO_SCOPE:
                return in_scope(arrays)
            with settings:
                return in_scope(arrays)

        return in_scope if type(target).scope is Framework.scope else run

    def compute(self, arguments: Arguments, arrays: Arrays) -> Result:
        """From arrays of the backend's framework to those of the result. It is what compilation wraps."""
        x, seeded, operator = arguments.x, arguments.seed, self.operator
        xs, count = arrays[: x.active], len(x.slots)
        seed = seeded.fill(arrays[count : count + seeded.active]) if seeded else None
        f = self._settled or self._flat(arguments, arrays)
        if self.remedy:
            with self.remedy():
                orders, carried = self._evaluate(f, xs, seed)
        else:
            orders, carried = self._evaluate(f, xs, seed)
        if self._may_settle:
            self._may_settle, self._settled = False, settled(f)
        like, real, last = xs[0], self.placement.real, operator.keep[-1]
        result = operator.forms[last](f, orders[last], like, real)
        if len(operator.keep) > 1:
            lower = [operator.forms[i](f, orders[i], like, real) for i in operator.keep[:-1]]
            result = results.together([*lower, result])
        return results.together([result, results.aux(f, carried)]) if self.has_aux else result

    def _flat(self, arguments: Arguments, arrays: Arrays) -> FlatFunction:
        replay = (self._runs_on.replay() or self.placement.framework.replay()) if self._replays else None
        constants = arguments.constants(arrays) if len(arrays) > arguments.x.active else ()
        return FlatFunction(self.function, arguments, constants, self.has_aux, replay)

    def mend(self, arrays: Arrays, error: Exception) -> bool:
        """Change how the kernel is run, if there is a way in which `error` would not come."""
        function, self._settled = self.function, None
        if isinstance(error, Unsettled):
            return True
        if self._runs_on.overwrote(error) and isinstance(function, Traced) and function.use_front_end():
            return True
        if self.remedy:
            return False
        if shapes.would_mend(error) and not any(map(is_abstract, arrays)):
            self.remedy = functools.partial(shapes.learning, self.target)
        else:
            self.remedy = self._runs_on.remedy(error)
        return self.remedy is not None

    def sent_back(self, computed: Arrays) -> Arrays:
        computed = self.placement.receive(computed, self.leaves)
        function = self.function
        if isinstance(function, Evaluated) and (closed_over := function.closed_over):
            function.closed_over = []
            if (framework := framework_of(closed_over[0])) is self.placement.framework:
                error = blame.closure()
                blame.annotate(error, function.f, self.backend)
                return framework.tether(computed, closed_over, error)
        return computed
