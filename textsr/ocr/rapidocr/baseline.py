"""Unmodified RapidOCR, run through its own package as the baseline of every comparison."""

from importlib.metadata import version
from typing import Any

from rapidocr import RapidOCR

from textsr.imaging.transforms import Layout, Pixels, convert_channels


class RapidOcrPackage:
    """The `rapidocr` package with its default settings, on one thread."""

    def __init__(self) -> None:
        thread_options = {f"EngineConfig.onnxruntime.{kind}_op_num_threads": 1 for kind in ("intra", "inter")}
        self._engine = RapidOCR(params={"Global.log_level": "critical", **thread_options})
        self.identity = {"version": version("rapidocr")}

    def read(self, image: Pixels, layout: Layout) -> str:
        """Return the text of `image`. If `layout` is "line", detection is skipped, which is far more accurate."""
        is_page = layout == "page"
        result: Any = self._engine(
            convert_channels(image, 3)[..., ::-1], use_det=is_page, use_cls=is_page, use_rec=True
        )
        return "\n".join(getattr(result, "txts", None) or ())
