#!/usr/bin/env python
"""Prepare pages by the GAN paper's protocol: resize each to 1,025 pixels high, and label it with Tesseract's output.

Usage: python recipes/paper_pages.py INPUT_DIRECTORY OUTPUT_DIRECTORY
"""

import sys
from pathlib import Path

from textsr.imaging.image_io import is_image_or_pdf, read_page
from textsr.imaging.transforms import encode_png, rescale_image
from textsr.reader.reader import Reader
from textsr.reader.spec import ReaderBundle
from textsr.utils.files import list_visible_files, write_atomically

PAGE_HEIGHT_PX = 1025

if __name__ == "__main__":
    input_directory, output_directory = map(Path, sys.argv[1:])
    reader = Reader(ReaderBundle.from_engine())
    for path in list_visible_files(input_directory):
        if is_image_or_pdf(path):
            pixels = read_page(path).pixels
            page = rescale_image(pixels, PAGE_HEIGHT_PX / len(pixels), "lanczos")
            write_atomically(output_directory / f"{path.stem}.png", encode_png(page))
            write_atomically(output_directory / f"{path.stem}.txt", reader.recognize_page(page, "page").text)
