"""Readers: from an image to words, and from batches of files to their outputs."""
