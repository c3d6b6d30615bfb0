"""`custom_rule`: a function whose derivative the user writes, once for every backend."""

from __future__ import annotations

import dis
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

from anydiff._kernels import basis
from anydiff._kernels.linear import OTHER, Linear
from anydiff._kernels.products import linearize
from anydiff._kernels.usage import uncounted
from anydiff._protocol.arrays import Arrays, Spec
from anydiff._protocol.backend import Mode
from anydiff._protocol.framework import NUMPY, Framework
from anydiff._protocol.names import public
from anydiff._protocol.rule import Indices, Rule
from anydiff._running.evaluated import Evaluated, refuse_live
from anydiff._running.flat import adopted
from anydiff._running.route import Traced
from anydiff._values.arrays import convert, dense, framework_of, owner, value_of, zeros
from anydiff._values.describe import innermost, name_of
from anydiff._values.tangents import match
from anydiff._wrappers.backend_rule import BackendRule
from anydiff._wrappers.rule import Derivative, Primal, present, scatter
from anydiff._wrappers.wrapped_function import WrappedFunction, run_flat
from anydiff._wrappers.wrapper import P, R, Wrapper, WrapperCall
from anydiff.errors import DifferentiationError, UntraceableError

F = TypeVar("F", bound=Callable[..., Any])

_NAMES = {"forward": "pushforward", "reverse": "pullback"}
_MOST_SWEEPS = 256
"""A missing rule is derived from the other by one call for each entry up to this many, and past it by tracing."""


class CustomRule(Wrapper[P, R]):
    """What `custom_rule` returns: the function, with `def_pullback` and `def_pushforward`."""

    def __init__(self, f: Callable[P, R], portable: bool, output_like: Any) -> None:
        super().__init__(f, output_like)
        self._portable = portable
        self._rules: dict[Mode, Callable[..., Any]] = {}

    def def_pullback(self, rule: F) -> F:
        """Register `rule(x, y, dy, *args, **kwargs) -> dx`. It may leave out fields of `x`, or give `None`."""
        self._rules["reverse"] = rule
        return rule

    def def_pushforward(self, rule: F) -> F:
        """Register `rule(x, y, dx, *args, **kwargs) -> dy`. It may leave out fields of `y`, or give `None`."""
        self._rules["forward"] = rule
        return rule

    def _rebuilt(self) -> tuple[Any, ...]:
        rebuild = functools.partial(custom_rule, portable=self._portable, output_like=self._output_like)
        return rebuild, (self._f,), {"_rules": self._rules}

    def _title(self) -> str:
        return "custom_rule"

    def _bound(self, bind: Callable[[Any], Any]) -> Wrapper:
        bound = super()._bound(bind)
        vars(bound)["_rules"] = {mode: bind(rule) for mode, rule in self._rules.items()}
        return bound

    def _build(self, call: WrapperCall, arrays: Arrays) -> tuple[Rule, WrappedFunction]:
        framework = call.placement.framework if self._portable else NUMPY
        function = _routed(call.now(self._f), framework, call, self._portable)
        body = WrappedFunction(function, call.arguments, call.inputs, call.placement.real)
        body.tracers = [framework] if self._portable else []
        return _UserRule(
            name_of(self._f),
            {mode: call.now(rule) for mode, rule in self._rules.items()},
            body,
            framework,
            call,
        ), body


@overload
def custom_rule(
    f: Callable[P, R], /, *, portable: bool = ..., output_like: Any = ...
) -> CustomRule[P, R]: ...
@overload
def custom_rule(
    *, portable: bool = ..., output_like: Any = ...
) -> Callable[[Callable[P, R]], CustomRule[P, R]]: ...
@public
def custom_rule(
    f: Callable[..., Any] | None = None, /, *, portable: bool = False, output_like: Any = None
) -> Any:
    """Give `f(x, *args, **kwargs)` a derivative in `x` that every exact backend uses. Either rule is enough.

    The function and its rules get NumPy values, so they may call anything. Second order differentiates the
    rules, which must then be portable code or call other wrapped functions.

    Args:
        f: The function to wrap.
        portable: Run the function and its rules on the host's arrays and device, compiled with it.
        output_like: An example of the output, or a function from the arguments to one, for use under `jax.jit`.

    >>> import anydiff as ad, math
    >>> erf = ad.custom_rule(math.erf)
    >>> @erf.def_pullback
    ... def _(x, y, dy):
    ...     return dy * 2 / math.sqrt(math.pi) * ad.namespace(x).exp(-(x**2))
    >>> round(float(ad.second_derivative(erf, ad.Torch(), 1.0)), 6)
    -0.830215
    """
    if f is None:
        return functools.partial(custom_rule, portable=portable, output_like=output_like)
    return CustomRule(f, portable, output_like)


def _routed(
    f: Callable[..., Any], framework: Framework, call: WrapperCall, portable: bool
) -> Traced | Evaluated:
    """The function or a rule, for the arrays of `framework`. Unless it is portable, it was written for NumPy's."""
    if framework is NUMPY:
        return Evaluated(f, [NUMPY], call.placement.x64)
    return Traced(f, framework.host(), call.placement, call.holds_numpy or not portable)


def _has_loop(rule: Callable[..., Any]) -> bool:
    """A loop over entries takes far longer to trace than to run once for each."""
    code = getattr(innermost(rule), "__code__", None)
    return code is not None and dis.opmap["FOR_ITER"] in code.co_code[::2]


class _UserRule(Primal):
    reads_outputs = True

    def __init__(
        self,
        name: str,
        rules: dict[Mode, Callable[..., Any]],
        body: WrappedFunction,
        framework: Framework,
        call: WrapperCall,
    ) -> None:
        super().__init__(call.inputs)
        self._name, self._rules, self._body, self._framework, self._call = name, rules, body, framework, call
        self.inline = None if framework is NUMPY else framework
        self.used = call.used

    def outputs(self) -> Sequence[Spec]:
        with self._call.guard:
            return self._body.outputs()

    def _own(self, arrays: Arrays) -> Arrays:
        own = [convert(a, self._framework) for a in arrays]
        return [a if (value := value_of(a)) is None else value for a in own]

    def _released(self, results: Arrays, inputs: Arrays) -> Arrays:
        if not self.inline or any(value_of(a) is None for a in inputs):
            return results
        refuse_live(results)
        return [framework_of(a).copy(value_of(a)) for a in results]

    def evaluate(self, xs: Arrays, active: Indices = ()) -> Arrays:
        with self._call.guard:
            if active and not self.inline:
                self.remember(xs, active)
            return self._released(uncounted(self._body.on_all, self._own(xs)), xs)

    def pushforward(self, host: Framework, xs: Arrays, ys: Arrays, dxs: Arrays) -> Arrays:
        self._check(present(dxs))
        return super().pushforward(host, xs, ys, dxs)

    def pullback(self, host: Framework, xs: Arrays, ys: Arrays, dys: Arrays, wanted: Indices) -> Arrays:
        self._check(wanted)
        return super().pullback(host, xs, ys, dys, wanted)

    def _check(self, active: Indices) -> None:
        arguments = self._call.arguments
        with self._call.guard:
            if not self._rules:
                raise UntraceableError(
                    "`<f>` is differentiated, but has no rule yet.",
                    "Define one with `@<f>.def_pullback` or `@<f>.def_pushforward`.",
                )
            if others := [i for i in active if i >= len(arguments.x.slots)]:
                raise UntraceableError(
                    f"`<f>` got a traced value as {arguments.name(others[0])}, but its rule covers only the first.",
                    "Move the value into the first argument, as a tuple or dict, or apply `anydiff.stop_gradient`.",
                )

    def linear(self, point: Arrays, active: Indices) -> Linear:
        return self._linear(self._own(point), self._framework)

    def recall(self, point: Arrays, active: Indices) -> tuple[Indices, Linear]:
        return super().recall(point, tuple(range(self._call.arguments.x.active)))

    def sweep(self, derivative: Derivative, point: Arrays, seeds: Arrays, count: int | None) -> Arrays:
        with self._call.guard:
            (covered, linear), own = self.recall(point, ()), self._own(seeds)
            results = uncounted(derivative.by, linear, covered, own, count, own[0])
            return self._released(results, [*point, *seeds])

    def curvature(self, derivative: Derivative, host: Framework) -> Rule:
        covered = tuple(range(self._call.arguments.x.active))

        def traced(arrays: Arrays) -> Arrays:
            linear = self._linear(arrays[: derivative.size], host)
            return derivative.by(linear, covered, arrays[derivative.size :], None, arrays[0])

        return BackendRule(traced, host.host(), derivative.inputs, derivative.outputs, self._call.guard)

    def _linear(self, point: Arrays, framework: Framework) -> Linear:
        """The user's rules at `point`, run on the arrays of `framework`."""
        x, y = self._call.arguments.x, self._body.layout
        assert y is not None
        specs: dict[Mode, Sequence[Spec]] = {"forward": x.specs[: x.active], "reverse": y.specs[: y.active]}
        maps: dict[Mode, Any] = {"forward": None, "reverse": None}
        for mode, rule in self._rules.items():
            maps[mode] = functools.partial(
                self._run, mode, _routed(rule, framework, self._call, bool(self.inline)), framework, point
            )
        for mode in OTHER.keys() - self._rules.keys():
            long = basis.dimension(specs[OTHER[mode]]) > _MOST_SWEEPS and not _has_loop(
                self._rules[OTHER[mode]]
            )
            if (framework is not NUMPY or long) and self._call.host:
                maps[mode] = self._adjoint(
                    OTHER[mode], point, framework, specs[OTHER[mode]], maps[OTHER[mode]], specs
                )
        return Linear(specs["forward"], specs["reverse"], point[0], maps)

    def _adjoint(
        self, mode: Mode, point: Arrays, framework: Framework, specs: Sequence[Spec], direct: Any, both: Any
    ) -> Callable[[Arrays], Arrays]:
        """The adjoint of the user's rule for `mode`: its pullback by the host, or else one call for each entry."""
        host = self._call.host
        assert host is not None
        sweeps = Linear(both["forward"], both["reverse"], point[0], {mode: direct, OTHER[mode]: None})
        function, traceable = _routed(self._rules[mode], host, self._call, bool(self.inline)), [True]

        def traced(seeds: Arrays) -> Arrays:
            own = [convert(a, host) for a in point]
            at = [zeros(spec, own[0]) + 1 for spec in specs]

            def rule(ds: Arrays) -> tuple[Arrays, Arrays]:
                results = self._run(mode, function, host, own, ds)
                return [
                    zeros(s, own[0]) if r is None else r
                    for r, s in zip(results, both[OTHER[mode]], strict=True)
                ], ()

            linear = linearize(host.host(), rule, at, pull_once=True)[2]
            results = linear.apply(
                "reverse", [None if seed is None else convert(seed, host) for seed in seeds]
            )
            return [None if result is None else convert(result, framework) for result in results]

        def adjoint(seeds: Arrays) -> Arrays:
            if traceable[0]:
                try:
                    if framework is host:
                        return traced(seeds)
                    with host.isolate(self._call.placement.x64), host.scope(self._call.placement.x64, True):
                        return traced(seeds)
                except UntraceableError:
                    traceable[0] = False
            return sweeps.apply(OTHER[mode], seeds)

        return adjoint

    def _run(
        self, mode: Mode, function: Traced | Evaluated, framework: Framework, point: Arrays, seeds: Arrays
    ) -> Arrays:
        """WrapperCall the user's rule for `mode`, and fit its result to the primal."""
        arguments, y, size = self._call.arguments, self._body.layout, len(self.inputs)
        assert y is not None
        source, target, of = (arguments.x, y, "the output") if mode == "forward" else (y, arguments.x, "x")
        primals = point[: arguments.x.active] if mode == "forward" else point[size : size + y.active]

        def call(rule: Callable[..., Any], arrays: Arrays) -> tuple[Arrays, Any]:
            (x, *args), kwargs = self._body.bind(arrays[:size])
            result = rule(
                x, y.fill(arrays[size : len(point)]), source.tangent(arrays[len(point) :]), *args, **kwargs
            )
            found = match(
                result, target, f"What the {_NAMES[mode]} of `{self._name}` returned", of, partial=True
            )
            return [a for a in found if a is not None], present(found)

        arrays = [*point, *dense(seeds, primals)]
        try:
            results, indices = run_flat(function, call, arrays, len(arrays))
        except DifferentiationError as error:
            if isinstance(error, UntraceableError) and error.function is None and framework is not NUMPY:
                error._advice = (
                    f"Here the {_NAMES[mode]} of `<f>` is itself traced. Write it as portable code, "
                    "or move that call into a wrapped function of its own."
                )
            raise
        if not all(owner(result) is framework for result in results):
            results = adopted(results, framework, point[0])
        return scatter(results, indices, target.active)
