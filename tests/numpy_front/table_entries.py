"""The entries of the front end's table that the manual lists and the tests call."""

from anydiff._numpy import table

# SciPy's internal helpers have no public name to list or to call them by.
ENTRIES = {name: entry for name, entry in table.ENTRIES.items() if not name.startswith("scipy._")}
