"""The entries of the front end's table that the manual lists and the tests call."""

import re

from anydiff._numpy import table

# SciPy's internal helpers have no public name to list or to call them by.
ENTRIES = {name: entry for name, entry in table.ENTRIES.items() if not re.search(r"\._[a-z]", name)}
