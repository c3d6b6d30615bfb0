"""The manual's table of supported functions is the front end's own. Run this file to rewrite it."""

import collections
import pathlib
import re

from table_entries import LISTED

PAGE = pathlib.Path(__file__).parents[2] / "docs" / "numpy.md"
MARK = "<!-- Written by `python tests/numpy_front/test_numpy_docs.py`. -->\n"
MODULE = re.compile(r"c?math|numpy(\.(fft|linalg|polynomial))?|scipy\.(sparse\.linalg|spatial\.distance|\w+)")


def current_page():
    rows = collections.defaultdict(list)
    for name, entry in sorted(LISTED.items()):
        module = MODULE.match(name)[0]
        rows[module].append(f"`{name.removeprefix(module + '.')}`{'' if entry.compiles else '†'}")
    table = "".join(f"| `{module}` | {', '.join(names)} |\n" for module, names in sorted(rows.items()))
    prose = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    return f"{prose}{MARK}\n| Module | Functions († is not compiled) |\n|---|---|\n{table}"


def test_the_table_in_the_manual_is_current():
    assert PAGE.read_text(encoding="utf-8") == current_page()


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
