"""The user's values: trees of arrays from any framework, and their flat form."""
