"""A derivative that outlives the call that made it, and serves any number of products."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any

from anydiff._calls import results
from anydiff._kernels import maps
from anydiff._kernels.first_order import Evaluate, Results
from anydiff._protocol.arrays import Array, Arrays
from anydiff._protocol.backend import Mode
from anydiff._protocol.execution import NO_SCOPE
from anydiff._protocol.framework import NUMPY
from anydiff._protocol.retries import outcome, retrying
from anydiff._running.evaluated import Evaluated
from anydiff._running.flat import FlatFunction
from anydiff._values.arrays import (
    convert,
    device_beside,
    framework_of,
    is_abstract,
    is_traced,
    owner,
    to_numpy,
)
from anydiff._wrappers.backend_rule import check_same
from anydiff._wrappers.snapshots import arguments_of_now

if TYPE_CHECKING:
    from anydiff._calls.plan import Plan

_EAGER_PRODUCTS = 32
"""Compiling costs about as much as this many uncompiled products, so it waits until as many have been asked for."""


def store(plan: Plan, evaluate: Evaluate, f: FlatFunction, xs: Arrays, _: None) -> Results:
    """Run a kernel whose last result is a `Linear`, on copies, since the caller may go on to change its arrays."""
    f.copy_constants()
    xs = _copies(xs)
    (ys, *middle, linear), carried = evaluate(f, xs, None)
    stored = StoredDerivative(plan, evaluate, f, xs, ys, linear)
    return (_copies(ys), *middle, stored), _copies(carried)  # A tape may hold the outputs themselves.


def _copies(arrays: Arrays) -> Arrays:
    return [framework.copy(a) if (framework := framework_of(a)).mutable else a for a in arrays]


class StoredDerivative:
    """A kernel's `Linear`, with what takes the user's seeds to it and its products back."""

    def __init__(
        self, plan: Plan, evaluate: Evaluate, f: FlatFunction, xs: Arrays, ys: Arrays, linear: Any
    ) -> None:
        self.plan, self.f, self.linear = plan, f, linear
        self._evaluate, self._xs, self._ys = evaluate, xs, ys
        self._arguments_of_then = arguments_of_now(f.arguments)
        # Only a framework that cannot change its arrays stores its products as a program that can be compiled.
        is_program = not (plan.target.mutable or linear.reruns or any(map(is_traced, ys)))
        compiles = plan.bound.compiles() if is_program else "never"
        self._compiles_at = {"never": None, "try": _EAGER_PRODUCTS, "always": 1}[compiles]
        self._uses: collections.Counter[Hashable] = collections.Counter()
        self._compiled: dict[Hashable, Callable[..., Arrays]] = {}
        self.shortcuts: dict[str, Callable[[Any], Any]] = {}
        """By operator: what serves a seed that is like the last one, and otherwise gives `None`."""

    def product(self, kind: str, seed: Any, batched: bool = False) -> Any:
        """What the operator `kind` gives for `seed`."""
        if (scope := self.plan.target.scope(self.plan.x64, self.plan.leaves)) is NO_SCOPE:
            return self._product(kind, seed, batched)
        with scope:
            return self._product(kind, seed, batched)

    def _product(self, kind: str, seed: Any, batched: bool) -> Any:
        plan, f, like = self.plan, self.f, self._xs[0]
        seeds, count = maps.read_seed(kind, f, f.arguments.x, seed, batched)
        products = retrying(self._multiply, self._mend, maps.mode_for(kind, self.linear), seeds, count)
        form = results.like_y if kind == "pushforward" else results.like_x
        build, computed = form(f, products, like, plan.placement.real)
        plan.target.wait(computed)
        if count is None and len(seeds) == 1 and seeds[0] is seed and build is results.ONLY:
            self._learn_shortcut(kind, seed, computed[0])
        return build(plan.sent_back(computed))

    def _learn_shortcut(self, kind: str, seed: Array, product: Array) -> None:
        """From one array to another in one framework, the steps around a small tape would double its time."""
        plan, mode = self.plan, maps.mode_for(kind, self.linear)
        target, apply, is_numpy = plan.target, self.linear.direct(mode), plan.placement.framework is NUMPY
        is_local = all(owner(a) is plan.placement.framework for a in (seed, product))
        is_plain = is_local and not (self.linear.reruns or is_traced(seed) or is_traced(product))
        if not (
            apply and is_plain and target.mutable and (target.traces_numpy if is_numpy else not plan.leaves)
        ):
            return
        cls, read, x64, leaves = type(seed), framework_of(seed).fingerprint, plan.x64, plan.leaves
        taken, given = read(seed), (type(product), read(product))

        def shortcut(seed: Array) -> Array | None:
            if type(seed) is not cls or read(seed) != taken or target.scope(x64, leaves) is not NO_SCOPE:
                return None
            (product,) = apply([seed])
            if type(product) is not given[0] or read(product) != given[1]:
                return None
            return product.copy() if is_numpy else product

        self.shortcuts[kind] = shortcut

    def _multiply(self, mode: Mode, seeds: Arrays, count: int | None) -> Arrays:
        key = mode, count, *[seed is None for seed in seeds]
        if compiled := self._compiled.get(key):
            return compiled(*self._own(seeds, self.plan.target.jit_takes_numpy))
        seeds = self._own(seeds, False)
        if self.linear.runs_function(mode):
            with self._rerunning():
                self._check_unchanged(self._value())
                return maps.multiply(self.linear, mode, seeds, count)
        products = maps.multiply(self.linear, mode, seeds, count)
        if self._compiles_at:
            self._uses[key] += 1
            if self._uses[key] == self._compiles_at:
                outcome(self._compile, key, mode, seeds, count)  # If it fails, products stay as they are.
        return products

    def _own(self, seeds: Arrays, takes_numpy: bool) -> Arrays:
        """`seeds` in the framework that multiplies them."""
        target = self.plan.target
        kept = (None, target, NUMPY) if takes_numpy else (None, target)
        return [
            a if owner(a) in kept else convert(a, target, device_beside(self._xs[0], target)) for a in seeds
        ]

    def _compile(self, key: Hashable, mode: Mode, seeds: Arrays, count: int | None) -> None:
        linear = self.linear
        compiled = self.plan.bound.first_order().jit(
            lambda *seeds: tuple(maps.multiply(linear, mode, seeds, count))
        )
        compiled(*seeds)
        self._compiled[key] = compiled

    def _mend(self, error: Exception) -> bool:
        """Some faults of a tape show only when it is used. Record another, as an operator would."""
        if not self.plan.mend(self._xs, error):
            return False
        self.shortcuts.clear()
        with self._rerunning():
            (ys, *_, self.linear), _ = self._evaluate(self.f, self._xs, None)
            self._check_unchanged(ys)
        return True

    @contextlib.contextmanager
    def _rerunning(self) -> Iterator[None]:
        """The span in which `f` is called again, as nearly as can be in the way of the first call."""
        f, plan = self.f, self.plan
        if self._arguments_of_then:
            f.arguments = self._arguments_of_then()
        with contextlib.ExitStack() as stack:
            # Each run sets the random generators back to the first, which the caller's own draws must not see.
            if restore := f.framework.replay() or plan.placement.framework.replay():
                stack.callback(restore)
            if plan.remedy:
                stack.enter_context(plan.remedy())
            yield

    def _value(self) -> Arrays:
        if isinstance(self.f.function, Evaluated):
            return self.f(self._xs)[0]
        ys: Arrays = self._evaluate(self.f, self._xs, None)[0][0]
        return ys

    def _check_unchanged(self, ys: Arrays) -> None:
        """What `f` reads from a closure or an object cannot be copied, and may have changed since."""
        if not any(map(is_abstract, ys)):
            check_same([*map(to_numpy, ys)], [*map(to_numpy, self._ys)], exact=False)
