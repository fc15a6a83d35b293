"""`module:Class` engines that wrap Tesseract and inject a fault or record where they run."""

import os
import sys
import time
from pathlib import Path

from rapidfuzz import fuzz

from textsr.ocr.settings import OcrSettings
from textsr.ocr.tesseract.api import TesserocrEngine

_MIN_SIMILARITY_PERCENT = 60


class _TesseractWrapper:
    def __init__(self):
        self._engine = TesserocrEngine(OcrSettings())

    def read(self, image, layout):
        return "\n".join(line.text for line in self._engine.lines(image, layout))


class HangingEngine(_TesseractWrapper):
    """Hangs on an image whose width equals the environment variable FAULTY_WIDTH."""

    def read(self, image, layout):
        if image.shape[1] == int(os.environ["FAULTY_WIDTH"]):
            time.sleep(1000)
        return super().read(image, layout)


class CrashingEngine(_TesseractWrapper):
    """Exits the process on an image of any size whose text resembles the environment variable FAULTY_TEXT."""

    def read(self, image, layout):
        text = super().read(image, layout)
        if fuzz.ratio(text, os.environ["FAULTY_TEXT"]) > _MIN_SIMILARITY_PERCENT:
            os._exit(1)
        return text


class NodeRecordingEngine(_TesseractWrapper):
    """Creates a file named after the current Ray node in the directory NODE_RECORD_DIRECTORY."""

    def read(self, image, layout):
        ray = sys.modules.get("ray")
        if ray and ray.is_initialized():
            Path(os.environ["NODE_RECORD_DIRECTORY"], ray.get_runtime_context().get_node_id()).touch()
        return super().read(image, layout)


class RaisingEngine:
    """Raises an exception on every image."""

    def read(self, image, layout):
        raise RuntimeError("the engine crashed")
