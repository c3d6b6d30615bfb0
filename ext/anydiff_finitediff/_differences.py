"""The derivatives of one function at one point, in any directions."""

from __future__ import annotations

import numpy as np

from anydiff.extend import Array, Arrays
from anydiff_finitediff import _adaptive, _estimates, _fixed
from anydiff_finitediff._estimates import Estimates
from anydiff_finitediff._evaluate import Evaluator
from anydiff_finitediff._lines import Lines, split
from anydiff_finitediff._site import BasePoint
from anydiff_finitediff._stepping import Pushforward


class Differences(Pushforward):
    """By real steps, adaptive or fixed. `along` also gives second derivatives."""

    def __init__(self, site: BasePoint, evaluate: Evaluator, method: str, step: float | None) -> None:
        self.site, self.evaluate, self.step = site, evaluate, step
        self.adaptive, self.central = method == "adaptive", method != "forward"

    def batch(self, batch: Arrays) -> list[Array]:
        site, count = self.site, len(batch[0])
        with self.evaluate.session():
            parts = split(site, site.inputs.pack(batch, count), by_size=self.adaptive)
            found, errors = self.along(parts.lines, 1), None
            if self.adaptive:
                errors = site.outputs.magnitudes(parts.combine(found.error, count, signed=False))
            self.report(1, errors)
            return site.outputs.unpack(parts.combine(found.value, count))

    def along(self, lines: Lines, order: int, reach: Array = None) -> Estimates:
        """The derivative on each line. `reach` is a step that suits `f` there, if one is known."""
        if not self.adaptive:
            h = _fixed.steps(lines, self.central, order, self.step) if reach is None else reach
            values = _fixed.differentiate(self.evaluate, lines, h, self.central, order)
            return Estimates(values, np.broadcast_to(0.0, values.shape), h[:, None], False)
        found = _adaptive.differentiate(self.evaluate, lines, order, self.step, reach)
        if found.poor.any():
            _estimates.warn(_complaint(found, lines, order))
        return found

    def report(self, order: int, errors: list[Array] | None) -> None:
        eps = self.site.coarsest_eps
        typical = eps ** (1 - 0.14 * order) if self.adaptive else _fixed.accuracy(eps, self.central, order)
        _estimates.report(typical, errors)


def _complaint(found: Estimates, lines: Lines, order: int) -> str:
    line, output = np.unravel_index(np.argmax(np.where(found.poor, found.error, -1)), found.poor.shape)
    outputs, others = lines.site.outputs, found.poor.any(axis=1).sum() - 1
    entry, part = outputs.entry(int(output))
    return (
        f"FiniteDiff's {'second ' * (order - 1)}derivative"
        + (f" of output entry {entry}{part}" if outputs.size > 1 else "")
        + f" along {lines.name(int(line))} is {found.value[line, output]:.6g}"
        + f" with an estimated error of {found.error[line, output]:.2g}"
        + (f"; it is poor along {others} more." if others else ".")
        + " The function may be noisy there, or have a kink or a jump."
        " Tighten the tolerance of any solver in it, or pass `bounds` to difference on one side."
    )
