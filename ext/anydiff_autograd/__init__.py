"""anydiff's autograd backend. Importing this package does not import autograd."""

from anydiff_autograd._backend import Autograd

__all__ = ["Autograd"]
