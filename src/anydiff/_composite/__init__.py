"""Backends that are made of others."""
