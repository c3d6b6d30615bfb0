"""Each operator as a pure function over the backend protocol."""
