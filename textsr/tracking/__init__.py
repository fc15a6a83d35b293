"""Experiment tracking and the model registry. No other package imports MLflow."""
