"""The entries of the front end's table that the manual lists and the tests call."""

import re

from anydiff._numpy import table

# SciPy's internal helpers have no public name to list or to call them by.
LISTED = {name: entry for name, entry in table.ENTRIES.items() if not re.search(r"\._[a-z]", name)}

IN_PROGRAMS = [
    name
    for name in LISTED
    if re.match(r"scipy\.(sparse|interpolate|ndimage|signal|spatial.c?KD|linalg.solveh)", name)
]
"""These work on objects, or have many options, and are tested by the programs in `scipy_cases.py`."""
ENTRIES = {name: entry for name, entry in LISTED.items() if name not in IN_PROGRAMS}
