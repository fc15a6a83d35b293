"""Metrics, significance tests, evaluators, baselines and the prediction cache."""
