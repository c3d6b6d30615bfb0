"""anydiff's TensorFlow backend. Importing this package does not import TensorFlow."""

from anydiff_tensorflow._backend import TensorFlow

__all__ = ["TensorFlow"]
