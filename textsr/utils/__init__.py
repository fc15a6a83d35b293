"""Utilities that every package may import: files, threads, logging, quantization and ONNX Runtime sessions."""
