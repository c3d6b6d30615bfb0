"""One interface for derivatives over JAX, PyTorch, autograd and finite differences."""

from anydiff._values.public import namespace, ravel, stop_gradient
from anydiff.errors import *
