"""anydiff's CasADi backend. Importing this package does not import CasADi."""

from anydiff_casadi._backend import CasADi

__all__ = ["CasADi"]
