"""Parsing of ALTO, PAGE XML and hOCR into regions and lines, for labels and for given segmentations."""
