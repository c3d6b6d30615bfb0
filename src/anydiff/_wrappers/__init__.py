"""Wrapped functions. Each call of one builds a `Rule`, which every host can apply as a single operation."""
