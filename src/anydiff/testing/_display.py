"""How reports are shown: as text, as HTML, and on Matplotlib's axes."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from anydiff.errors import BackendUnavailableError


class Page(NamedTuple):
    """A table whose first line is its heading, and whose other lines begin with a label."""

    title: str
    cells: Sequence[Sequence[str]]
    details: Sequence[str]
    """What more there is to say about each line after the heading."""
    notes: Sequence[str]

    def text(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.cells, strict=True)]
        table = ["  " + "  ".join(map(str.ljust, line, widths)).rstrip() for line in self.cells]
        pairs = zip(self.cells[1:], self.details, strict=True)
        details = [f"{line[0]}:\n{textwrap.indent(more, '  ')}" for line, more in pairs if more]
        return "\n".join([self.title, *table, *details, *self.notes])

    def html(self) -> str:
        head, *body = self.cells
        rows = [_line("td", (*cells, more)) for cells, more in zip(body, self.details, strict=True)]
        return (
            f"<table><caption>{html.escape(self.title)}</caption>"
            f"<thead>{_line('th', (*head, 'details'))}</thead><tbody>{''.join(rows)}</tbody></table>"
        ) + "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)


def _line(tag: str, cells: Iterable[str]) -> str:
    style = "text-align: left; white-space: pre-wrap"
    return f"<tr>{''.join(f'<{tag} style={style!r}>{html.escape(c)}</{tag}>' for c in cells)}</tr>"


def new_axes() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise BackendUnavailableError(
            "A report's `plot` needs matplotlib.", "Install it with: pip install matplotlib"
        ) from error
    return pyplot.subplots()[1]
