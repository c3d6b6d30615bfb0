"""Tells a cut trace from harmless logging: nudge the values that left the trace, and see if `y` follows."""

from __future__ import annotations

import collections
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from anydiff._protocol.arrays import Array, Arrays
from anydiff._protocol.retries import outcome
from anydiff._running import generators
from anydiff._values import frames
from anydiff.errors import UntraceableError

_LADDER = (1.0, 1.25, 1.5, 1.75)
"""Multiples of a nudge. Along them a flow moves `y` evenly, and a branch moves it once or never."""
_ROUNDING = 4
"""A change of `y` by fewer units in the last place than this is put down to rounding."""


class Site(NamedTuple):
    """A line of the user's code, and the call by which a value left the trace there."""

    call: str
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.call} at {frames.Line(self.file, self.line, '')}"


class Escapes:
    """The values that leave the trace during one run of a function.

    A framework passes each through `leak`, and calls `check` to run the function.
    """

    def __init__(self, size: float = 0.0, quota: dict[Site, int] | None = None) -> None:
        self._size = size
        self._quota = quota or {}
        self._counts: collections.Counter[Site] = collections.Counter()
        self._eps = 0.0

    @staticmethod
    def locate(call: str) -> Site:
        """The user's line that is running now."""
        line = frames.running_line()
        return Site(call, line.file, line.number)

    def leak(self, call: str, value: Array) -> Array | None:
        """Note that the NumPy `value` leaves the trace by `call`. Returns its stand-in, if any."""
        site = self.locate(call)
        self._counts[site] += 1
        self._eps = max(self._eps, float(np.finfo(value.dtype).eps))
        # The quota lets a loop that waits for an escaped residual to vanish come to an end.
        if self._counts[site] > self._quota.get(site, 0):
            return None
        # Unequal weights keep two nudges from cancelling.
        rng = np.random.default_rng([site.line, self._counts[site]])
        weights = rng.uniform(0.5, 1.0, value.shape)
        if np.iscomplexobj(value):
            weights = weights + 1j * rng.uniform(0.5, 1.0, value.shape)
        scale = np.where(np.isfinite(value), np.maximum(np.abs(value), 1.0), 0.0)
        return np.asarray(value + self._size * scale * weights, value.dtype)

    @staticmethod
    def check(
        watch: Callable[[Escapes, Arrays], tuple[Arrays, Any]],
        xs: Arrays,
        *,
        read: Callable[[Array], Array],
        shift: Callable[[Array, Array], Array],
        rewind: Callable[[], None] | None = None,
    ) -> tuple[Arrays, Any]:
        """Return `watch(escapes, xs)`, or raise if a value that left the trace in it reaches the outputs.

        Args:
            watch: Runs the function once, passing what leaves the trace through `escapes.leak`.
            xs: The traced inputs.
            read: The NumPy value of an input or output.
            shift: Adds a NumPy array to an input.
            rewind: Sets the framework's random generators back to where they are now.
        """
        rewinds = [generators.rewinder(), *([rewind] if rewind else [])]
        seen = Escapes()
        result = watch(seen, xs)
        if not seen._counts:
            return result

        def run(escapes: Escapes, at: Arrays) -> tuple[Arrays, Any]:
            for restore in rewinds:
                restore()
            return watch(escapes, at)

        def probe(at: Arrays) -> _Probe:
            return lambda escapes: [np.array(read(y)) for y in run(escapes, at)[0]]

        _Trial(probe(xs), seen, [np.array(read(y)) for y in result[0]]).judge()
        del result
        values = [read(x) for x in xs]
        # Round starting points hide cuts: at zero, `x[0].item() * x[1]` does not follow its first factor.
        if any(np.any(v == np.round(v)) for v in values):
            rng = np.random.default_rng(0)
            steps = [np.asarray(rng.uniform(0.01, 0.02, v.shape), v.dtype) for v in values]
            nearby, seen = probe([shift(x, step) for x, step in zip(xs, steps, strict=True)]), Escapes()
            if (ys := _attempt(nearby, seen)) is not None:
                _Trial(nearby, seen, ys).judge(signs=(1,))
        # The last run is a clean one, so whatever the function logged or cached last is true.
        return run(Escapes(), xs)


_Probe = Callable[[Escapes], Sequence[Array]]


class _Trial:
    """Runs of one function at one point, with the escaped values nudged."""

    def __init__(self, probe: _Probe, seen: Escapes, ys: Sequence[Array]) -> None:
        self._probe = probe
        self._counts = seen._counts
        self._ys = ys
        self._eps = max([seen._eps, *(float(np.finfo(y.dtype).eps) for y in ys)])
        self._size = self._eps**0.25

    def judge(self, signs: Sequence[int] = (1, -1)) -> None:
        sites = list(self._counts)
        if not sites or all(self._same(self._run(sites, sign * self._size)) for sign in signs):
            return
        again = self._run((), 0.0)
        if again is None:
            return
        # One site at a time, since a failed assertion on one value would hide a flow from another.
        for group in [[site] for site in sites] + ([sites] if len(sites) > 1 else []):
            if self._flows(group) if self._same(again) else self._drowns(group, again):
                raise UntraceableError(
                    "`<f>` cuts the trace, so part of its derivative would be lost. Its output depends on a "
                    "value that was taken out by " + "\nand by ".join(map(str, group)),
                    "Keep the value an array: compute with `xp = ad.namespace(x)`, and join values with "
                    "`xp.stack`. For code that cannot be traced, use "
                    "`ad.DifferentiateWith(g, ad.FiniteDiff())`.\n"
                    "If the cut is meant, take the value from `ad.stop_gradient(...)`.",
                )

    def _run(self, sites: Collection[Site], size: float) -> Sequence[Array] | None:
        ys = _attempt(self._probe, Escapes(size, {site: self._counts[site] for site in sites}))
        return ys if ys is not None and [y.shape for y in ys] == [y.shape for y in self._ys] else None

    def _same(self, ys: Sequence[Array] | None) -> bool:
        return ys is not None and all(
            np.array_equal(a, b, equal_nan=True) for a, b in zip(ys, self._ys, strict=True)
        )

    def _flows(self, sites: Collection[Site]) -> bool:
        for sign in (1, -1):
            size = sign * self._size
            first = self._run(sites, size)
            if self._same(first):
                continue
            # A faint flow needs a larger nudge to rise above rounding; a wild one, a smaller to look smooth.
            faint = first is not None and not any(
                np.any(_distance(a, b) > 32 * _ROUNDING * self._eps * np.abs(b))
                for a, b in zip(first, self._ys, strict=True)
            )
            if self._climbs(sites, size) or self._climbs(sites, sign * 0.5 if faint else size * self._size):
                return True
        return False

    def _climbs(self, sites: Collection[Site], size: float) -> bool:
        """Whether some output moves in even steps as the nudge grows."""
        rungs: list[Sequence[Array]] = []
        for multiple in _LADDER:
            ys = self._run(sites, multiple * size)
            if ys is None:
                return False
            rungs.append(ys)
        with np.errstate(all="ignore"):
            for outputs in zip(*rungs, strict=True):
                steps = np.diff(np.reshape(outputs, (len(_LADDER), -1)), axis=0)
                moved = np.all(np.abs(steps) > _ROUNDING * self._eps * np.abs(outputs[0]).ravel(), axis=0)
                even = np.all(np.abs(np.diff(steps, axis=0)) < 0.4 * np.abs(steps[1:]), axis=0)
                # Among many outputs that rounding alone shakes, a few move evenly by chance.
                if 2 * np.sum(moved & even) > np.sum(moved):
                    return True
        return False

    def _drowns(self, sites: Collection[Site], again: Sequence[Array]) -> bool:
        """For a function that does not repeat itself: whether huge nudges stand out from its noise."""
        near, far = self._run(sites, 1e4), self._run(sites, 1e8)
        if near is None or far is None:
            return False
        for ys in zip(again, near, far, self._ys, strict=True):
            noise, small, large = (np.max(_distance(y, ys[-1]), initial=0.0) for y in ys[:-1])
            if small > 30 * noise and large / 100 >= small:
                return True
        return False


def _distance(a: Array, b: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.abs(a - b)


def _attempt(probe: _Probe, escapes: Escapes) -> Sequence[Array] | None:
    """The outputs, or `None` if the function rejects values that it was never meant to see."""
    with np.errstate(all="ignore"):
        result = outcome(probe, escapes)
    return None if isinstance(result, Exception) else result
