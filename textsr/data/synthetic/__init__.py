"""Synthetic training data: rendered text, its clean target, and simulated degradation."""
