"""`explain`: how an operator gets its result."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from anydiff._calls.operators import request_for, serve
from anydiff._calls.signatures import Plans
from anydiff._kernels.usage import Usage, reporting_to
from anydiff._protocol.backend import Backend
from anydiff._protocol.registry import BackendSpec
from anydiff._values.describe import name_of


@dataclasses.dataclass(frozen=True)
class Explanation:
    """What `explain` returns. Print it for a summary.

    Attributes:
        backend: The backend that did the work.
        mode: `"forward"` or `"reverse"`; at second order, both, as in `"forward-over-reverse"`.
        compiled: Whether `prepare` compiles this call.
        passes: How many pushforwards or pullbacks the outermost derivative took.
        rules: For each wrapped function that was called, how many times its derivative was taken.
    """

    backend: Backend
    mode: str
    compiled: bool
    passes: int
    rules: dict[str, int]
    _title: str = dataclasses.field(default="", repr=False)
    _notes: tuple[str, ...] = dataclasses.field(default=(), repr=False)

    def __str__(self) -> str:
        uses = [
            f"{name} used {n} time{'s' * (n != 1)}" if n else f"{name} not used"
            for name, n in self.rules.items()
        ]
        facts = {
            "backend": self.backend,
            "mode": self.mode,
            "passes": self.passes,
            "compiled": "yes, when prepared" if self.compiled else "no",
            "rules": ", ".join(uses) or "none",
        }
        return "\n".join([self._title, *(f"  {k + ':':<9} {v}" for k, v in facts.items()), *self._notes])


def explain(
    op: Callable[..., Any],
    f: Callable[..., Any],
    backend: BackendSpec,
    x: Any,
    /,
    *args: Any,
    has_aux: bool = False,
    kwargs: Mapping[str, Any] | None = None,
) -> Explanation:
    """Run the operator and report how it went: the mode, the passes, and which rules were used.

    >>> import anydiff as ad, math
    >>> g = ad.DifferentiateWith(math.erf, ad.FiniteDiff())
    >>> ad.explain(ad.gradient, lambda t: g(t) ** 2, ad.Autograd(), 0.5).rules
    {'erf': 1}
    """
    request, usage = request_for(op, f, backend, has_aux), Usage()
    with reporting_to(usage):
        serve(request, x, args, kwargs)
    used = usage.backend or request.backend
    modes = [usage.sweeps[depth][0] for depth in range(request.operator.order) if depth in usage.sweeps]
    compiled = False
    if used.compiles() != "never":
        prepared = dataclasses.replace(request, backend=used, prepared=True, quiet=True)
        executor = used._delegate(prepared) or Plans(prepared)
        try:
            executor(x, args, kwargs)
        except Exception as error:
            raise prepared.explain_failure(error) from error.__cause__
        compiled = getattr(executor, "compiled", False)
        if obstacle := getattr(executor, "obstacle", None):
            usage.notes.append(f"It is not compiled because {obstacle}.")
    title, passes = f"{request.operator.name} of {name_of(f)}", usage.sweeps.get(0, ("", 0))[1]
    mode = "-over-".join(modes) or used.first_order().modes()[0]
    return Explanation(used, mode, compiled, passes, usage.rules, title, tuple(usage.notes))
