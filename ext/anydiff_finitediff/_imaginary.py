"""Complex steps, and the check that the function is one for which they hold."""

from __future__ import annotations

import numpy as np

from anydiff.extend import Array, Arrays, Coordinates, Flat, errors
from anydiff_finitediff import _adaptive, _estimates
from anydiff_finitediff._estimates import Estimates
from anydiff_finitediff._evaluate import Evaluator
from anydiff_finitediff._lines import Lines, split
from anydiff_finitediff._site import BasePoint
from anydiff_finitediff._stepping import Pushforward

_ADVICE = "Use FiniteDiff() or an exact backend."
_GROUP = 16


class ImaginarySteps(Pushforward):
    """By complex steps, each batch checked against real differences."""

    def __init__(self, f: Flat, xs: Arrays, coordinates: Coordinates | None) -> None:
        if any(x.dtype.kind == "c" for x in xs):
            raise errors.UnsupportedInputError(
                "ComplexStep needs the imaginary part for its step, so x must be real.", _ADVICE
            )
        self.site = BasePoint(f, xs, coordinates)
        if self.site.outputs.is_complex:
            raise errors.UnsupportedOutputError(
                "ComplexStep needs the imaginary part for its step, so `<f>` must return real values.",
                _ADVICE,
            )

    def batch(self, batch: Arrays) -> list[Array]:
        site, count = self.site, len(batch[0])
        with np.errstate(all="ignore"):
            parts = split(site, site.inputs.pack(batch, count), by_size=True)
            values = self._along(parts.lines)
            self._verify(parts.lines, values)
            return site.outputs.unpack(parts.combine(values, count))

    def _along(self, lines: Lines) -> Array:
        site, values = self.site, np.empty((len(lines), self.site.y.size))
        eps, tiny = min(site.x_eps.max(initial=0), 2.0**-23), min(site.x_tiny.max(initial=0), 2.0**-126)
        for line, size in enumerate(lines.least(np.minimum(site.sizes(lines.places), 1))):
            h = max(size * eps**1.5, tiny / eps**0.25)
            values[line] = self._quotient(lines, line, h)
            # Where the imaginary part of a tiny output underflows, take the largest step that is still exact.
            faint = (site.y != 0) & (np.maximum(abs(values[line]), abs(site.y)) * h < tiny / eps)
            if faint.any():
                values[line, faint] = self._quotient(lines, line, size * eps**0.5)[faint]
        # Outside its real domain, a function's imaginary part is no derivative.
        return np.where(np.isfinite(site.y), values, np.nan)

    def _quotient(self, lines: Lines, line: int, step: float) -> Array:
        site, h = self.site, 2.0 ** np.floor(np.log2(step))
        members = slice(lines.starts[line], lines.starts[line] + lines.counts[line])
        point = site.x.astype(complex)
        point.imag[lines.places[members]] = h * lines.weights[members]
        dtypes = [np.complex128 if dtype.itemsize == 8 else np.complex64 for dtype in site.inputs.dtypes]
        ys = self._evaluate([x[0] for x in site.inputs.unpack(point[None], dtypes)], lines, line)
        return site.outputs.pack([y.imag for y in ys], 1)[0] / h

    def _evaluate(self, xs: Arrays, lines: Lines, line: int) -> Arrays:
        try:
            with _estimates.probing():
                return self.site.f(xs)
        except Exception as error:
            raise errors.UntraceableError(
                f"`<f>` runs on real input but not on the complex step in {lines.name(line)}: "
                f"{type(error).__name__}: {str(error).partition(chr(10))[0]}",
                _ADVICE,
            ) from error

    def _verify(self, lines: Lines, values: Array) -> None:
        """Check random mixtures of the lines; if one fails or is in doubt, check the lines one by one."""
        everything, size = np.arange(len(lines)), lines.size
        weights = np.random.default_rng(0).uniform(0.5, 1, len(lines))
        # Weighed by its size, a tiny entry would go unnoticed; unweighed, it might drown the others.
        scales = [size, lines.extent] if (size < 1e-3 * lines.extent).any() else [size]
        if len(lines) > 1 and all(self._mixture_holds(lines, values, weights * scale) for scale in scales):
            return
        for start in everything[::_GROUP]:
            chosen = everything[start : start + _GROUP]
            found, claimed = self._differences(lines.take(chosen)), values[chosen]
            wrong = self._differ(claimed, abs(claimed), found.value, found.error, lines.extent[chosen, None])
            # Noise or a large constant can spoil real differences alone. A kink spoils both.
            drowned = found.error * size[chosen, None] < 1e4 * self.site.y_eps * abs(self.site.y)
            wrong |= found.poor & ~drowned & ~(found.error < 0.1 * abs(claimed))
            for line in chosen[wrong.any(axis=1)][:1]:
                raise errors.UntraceableError(
                    f"The complex step in {lines.name(line)} disagrees with real differences, so `<f>` drops "
                    "the imaginary part or is not analytic. "
                    "The usual causes are abs, real, conj, norm and casts to float.",
                    _ADVICE,
                )

    def _mixture_holds(self, lines: Lines, values: Array, weights: Array) -> bool:
        direction = np.bincount(
            lines.places, lines.weights * np.repeat(weights, lines.counts), self.site.x.size
        )
        parts = split(self.site, direction[None], by_size=True)
        found = self._differences(parts.lines)
        real, error = parts.combine(found.value, 1), parts.combine(found.error, 1, signed=False)
        return not (
            found.poor.any() or self._differ(weights @ values, weights @ abs(values), real, error, 1).any()
        )

    def _differences(self, lines: Lines) -> Estimates:
        return _adaptive.differentiate(Evaluator(self.site), lines, 1)

    def _differ(self, claimed: Array, size: Array, real: Array, error: Array, length: Array) -> Array:
        eps = self.site.coarsest_eps
        # Terms that cancel inside f leave rounding that neither method can see.
        hidden = 100 * eps * (abs(self.site.y) + (abs(real) <= error)) / length
        return abs(claimed - real) > 10 * error + eps**0.6 * size + hidden
