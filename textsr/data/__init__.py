"""Datasets: import, synthesis, splits and storage. LR means low-resolution, and HR means high-resolution."""
