"""The public calls: the operators, `prepare` and `explain`."""
