"""Inference with an exported enhancer: metadata, routing, tiling and post-processing."""
