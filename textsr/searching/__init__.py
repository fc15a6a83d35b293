"""A search from start to end, and the `evaluate` and `check` commands."""
