"""Decoding speed for long PDF and TIFF files."""

import time

from harness import BenchmarkConfig, render_page
from PIL import Image

from textsr.imaging.image_io import count_pages, read_page

_FORMATS = {"PDF": ("pdf", {"resolution": 50}), "TIFF": ("tif", {"compression": "tiff_lzw"})}


def measure_long_files(config: BenchmarkConfig) -> None:
    """Print the CPU time to decode one page, which must not grow with the page count of its file."""
    image = Image.fromarray(render_page(0))
    for format_name, (suffix, save_options) in _FORMATS.items():
        milliseconds_per_page = []
        for page_count in (200, 2000):
            path = config.temporary_directory / f"{page_count}.{suffix}"
            image.save(path, save_all=True, append_images=[image] * (page_count - 1), **save_options)
            start_time = time.process_time()
            for index in range(count_pages(path)):
                read_page(path, index)
            milliseconds_per_page.append(1000 * (time.process_time() - start_time) / page_count)
        short_file_ms, long_file_ms = milliseconds_per_page
        print(
            f"{format_name}: {short_file_ms:.2f} ms per page for 200 pages, {long_file_ms:.2f} ms for 2,000; "
            f"ratio {long_file_ms / short_file_ms:.2f}"
        )
