"""The outcome of a check, as data, text, HTML and a plot."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from anydiff._protocol.backend import Backend
from anydiff.testing import _taylor
from anydiff.testing._answer import Answer
from anydiff.testing._display import Page, new_axes
from anydiff.testing._judge import Verdict


@dataclasses.dataclass(frozen=True)
class Row:
    """One backend in a comparison, or one check of a rule or a scenario.

    Attributes:
        backend: The backend, or `None` for a check that runs a rule directly.
        ok: Whether it gave a result in which no fault was found.
        error: Its largest difference from the referee over the largest entry, or `None` with no result.
        seconds: The time of one call, compilation included.
        exception: What it raised, or `None`.
    """

    backend: Backend | None
    ok: bool
    error: float | None
    seconds: float
    exception: Exception | None
    _label: str = dataclasses.field(repr=False)
    _details: tuple[str, ...] = dataclasses.field(repr=False)
    _answer: Answer | None = dataclasses.field(repr=False, compare=False)


def row_for(answer: Answer, verdict: Verdict | None, label: str = "") -> Row:
    """`verdict` is `None` if there was no result to judge."""
    details = [f"Warning: {warning}" for warning in answer.warnings[:1]]
    if verdict is None:
        details = [f"{type(answer.exception).__name__}: {answer.exception}"]
    elif verdict.fault:
        details = [verdict.fault, *([f"Likely cause: {verdict.cause}"] if verdict.cause else []), *details]
    return Row(
        answer.backend,
        verdict is not None and not verdict.fault,
        None if verdict is None else verdict.error,
        answer.seconds,
        answer.exception,
        label or answer.label,
        tuple(details),
        None if answer.exception else answer,
    )


class Report:
    """What `compare` and the checks return. It prints as a table, and is true if it is `ok`.

    Attributes:
        ok: Whether every row is, and there was something to compare.
        rows: Each has `backend`, `ok`, `error`, `seconds` and `exception`.
    """

    def __init__(
        self, title: str, heading: str, rows: Iterable[Row], objection: str = "", note: str = ""
    ) -> None:
        self.rows = tuple(rows)
        self.ok = not objection and all(row.ok for row in self.rows)
        self._title, self._heading = f"{title}: {'ok' if self.ok else 'FAILED'}", heading
        self._notes = [text for text in (objection, note) if text]

    def __bool__(self) -> bool:
        return self.ok

    def _cells(self) -> list[tuple[str, ...]]:
        body = [
            (
                row._label,
                "ok" if row.ok else "FAILED",
                "-" if row.error is None else f"{row.error:.1e}",
                f"{row.seconds:.2g}",
            )
            for row in self.rows
        ]
        return [(self._heading, "result", "error", "seconds"), *body]

    def _page(self) -> Page:
        return Page(self._title, self._cells(), ["\n".join(row._details) for row in self.rows], self._notes)

    def __repr__(self) -> str:
        return self._page().text()

    def _repr_html_(self) -> str:
        return self._page().html()

    def plot(self, ax: Any = None) -> Any:
        """Draw each row's Taylor remainder against the step, and return the matplotlib axes.

        A right derivative falls with slope 2, as the dashed line does, until rounding takes over. A wrong one
        falls more slowly. This evaluates the function again, at up to a tenth of the size of `x` away.
        """
        ax = new_axes() if ax is None else ax
        steps, top = _taylor.STEPS, 0.0
        for row in self.rows:
            if row._answer is not None:
                found = _taylor.remainders(row._answer)
                ax.plot(steps, np.where(found > 0, found, np.nan), marker=".", label=row._label)
                top = np.fmax(top, found[0])
        ax.plot(steps, (top or 1.0) * (steps / steps[0]) ** 2, "k--", linewidth=1, label="slope 2")
        ax.set(xscale="log", yscale="log", xlabel="step, relative to x", ylabel="Taylor remainder")
        ax.legend()
        return ax


def insist(report: Report) -> Report:
    """`report` if it is `ok`; otherwise an `AssertionError` that holds it as `.report`."""
    __tracebackhide__ = True
    if report.ok:
        return report
    error = AssertionError(str(report))
    vars(error)["report"] = report
    raise error from next((row.exception for row in report.rows if row.exception and not row.ok), None)
