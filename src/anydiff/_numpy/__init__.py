"""The NumPy front end: runs plain-NumPy code on a framework's arrays.

`front` wraps the arguments in a `proxy.Proxy` and runs a copy of the function that `rewrite` has threaded
through `hooks`. `calls` decides what each call in it becomes: mostly a look-up in `table`, which `functions`
fill.
"""

from anydiff._numpy import functions  # noqa: F401
from anydiff._numpy.front import from_numpy, run, watch
from anydiff._numpy.trace import Contact

__all__ = ["Contact", "from_numpy", "run", "watch"]
