"""`explain`: how an operator gets its result."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from anydiff._calls.prepare import Prepared, operation_of
from anydiff._kernels.usage import Usage, reporting_to
from anydiff._protocol.backend import Backend
from anydiff._protocol.names import public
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
        route: `"numpy"` if `f` went through the NumPy front end, `"native"` if it got the backend's own arrays,
            and `"plain"` if it was only evaluated.
    """

    backend: Backend
    mode: str
    compiled: bool
    passes: int
    rules: dict[str, int]
    _title: str = dataclasses.field(default="", repr=False)
    _notes: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    route: str = "native"
    _why: str = dataclasses.field(default="", repr=False)

    def __str__(self) -> str:
        uses = [
            f"{name} used {n} time{'s' * (n != 1)}" if n else f"{name} not used"
            for name, n in self.rules.items()
        ]
        facts = {
            "backend": self.backend,
            "route": f"{self.route}, because {self._why}",
            "mode": self.mode,
            "passes": self.passes,
            "compiled": "yes, when prepared" if self.compiled else "no",
            "rules": ", ".join(uses) or "none",
        }
        return "\n".join([self._title, *(f"  {k + ':':<9} {v}" for k, v in facts.items()), *self._notes])


@public
def explain(
    op: Callable[..., Any],
    f: Callable[..., Any],
    backend: BackendSpec,
    x: Any,
    /,
    *args: Any,
    has_aux: bool = False,
    kwargs: Mapping[str, Any] | None = None,
    batched: bool = False,
) -> Explanation:
    """Run the operator and report how it went: the mode, the passes, and which rules were used.

    >>> import anydiff as ad, math
    >>> g = ad.DifferentiateWith(math.erf, ad.FiniteDiff())
    >>> ad.explain(ad.gradient, lambda t: g(t) ** 2, ad.Autograd(), 0.5).rules
    {'erf': 1}
    """
    operation, usage = operation_of(op, f, backend, has_aux, batched), Usage()
    with reporting_to(usage):
        Prepared(operation, kwargs)(x, *args)
    report = operation.report
    modes = [usage.sweeps[depth][0] for depth in range(operation.operator.order) if depth in usage.sweeps]
    mode = "-over-".join(modes) or report.backend.first_order().modes()[0]
    is_chosen = report.backend != operation.backend and report.route == "numpy"
    if is_chosen or report.backend.compiles() != "never":
        prepared = operation.like(
            backend=operation.backend if is_chosen else report.backend, prepared=True, quiet=True
        )
        Prepared(prepared, kwargs)(x, *args)
        report = report._replace(compiled=prepared.report.compiled, obstacle=prepared.report.obstacle)
        if prepared.report.backend != report.backend:
            usage.notes.append(f"When prepared, it is run by {prepared.report.backend}.")
    if report.obstacle:
        usage.notes.append(f"It is not compiled because {report.obstacle}.")
    title, passes = f"{operation.operator.name} of {name_of(f)}", usage.sweeps.get(0, ("", 0))[1]
    route = "numpy" if report.route == "mixed" else report.route
    facts = report.backend, mode, report.compiled, passes, usage.rules
    return Explanation(*facts, title, tuple(usage.notes), route, report.why)
