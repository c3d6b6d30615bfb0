"""The namespace's functions on boxes. Each means what the Array API, or else NumPy, says of its name."""

# The namespace looks its functions up here by name, so a list of them would only repeat the modules.
# ruff: noqa: F403

from anydiff_autograd._functions.creation import *
from anydiff_autograd._functions.elementwise import *
from anydiff_autograd._functions.products import *
from anydiff_autograd._functions.reductions import *
from anydiff_autograd._functions.shapes import *
from anydiff_autograd._functions.sorting import *
