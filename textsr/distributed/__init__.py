"""Cluster resources, remote tasks and trial execution. No other package imports Ray."""
