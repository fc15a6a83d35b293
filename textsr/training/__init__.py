"""Losses, batches and trainers, in plain PyTorch."""
