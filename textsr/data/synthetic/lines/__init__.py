"""Batches of degraded text lines for pretraining a recognizer, rendered as tensor operations on any device."""
