"""What a lower layer needs from a higher one. The package's `__init__`, which may see both, fills it in."""

from collections.abc import Callable
from typing import Any

custom_rule: Callable[..., Any]
"""For the NumPy front end, which gives SciPy's compiled functions their derivatives with it."""
