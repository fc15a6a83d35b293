"""Creating an engine by name, and a thread-safe pool of engines with a timeout."""

import threading
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from functools import partial

from textsr.errors import EngineError
from textsr.imaging.transforms import Layout, Pixels
from textsr.ocr.registry import Engine, get_engine_spec
from textsr.ocr.settings import OcrSettings
from textsr.ocr.text import Line


def create_engine(settings: OcrSettings, weights: Mapping[str, bytes], thread_count: int = 1) -> Engine:
    """Create the engine `settings.engine`. `weights` are fine-tuned weights, by `EngineSpec.get_weights_key`."""
    factory = get_engine_spec(settings.engine).factory
    assert factory is not None
    return factory(settings, weights, thread_count)


class EnginePool:
    """A thread-safe pool that creates an engine for each concurrent caller, and applies a timeout to each image."""

    def __init__(
        self, settings: OcrSettings, weights: Mapping[str, bytes] | None = None, thread_count: int = 1
    ) -> None:
        """Create the first engine, so that invalid `settings` fail here. The arguments are those of `create_engine`."""
        self.settings = settings
        self._create_engine = partial(create_engine, settings, weights or {}, thread_count)
        self._first_engine = self._create_engine()
        self._idle_engines = deque([self._first_engine])

    @property
    def identity(self) -> dict[str, str]:
        """The engine's name and versions. Two scores are comparable only if these are equal."""
        name = self.settings.engine
        return {"engine": name.partition(":")[0]} | getattr(self._first_engine, "identity", {"engine": name})

    def recognize_lines(self, image: Pixels, layout: Layout) -> list[Line]:
        """Recognize `image` as a `layout`. Raise `EngineError` if the engine fails or times out."""
        try:
            engine = self._idle_engines.pop()
        except IndexError:
            engine = self._create_engine()
        timeout_seconds = self.settings.get_timeout_seconds(layout)
        future: Future[list[Line]] = Future()

        def run_engine() -> None:
            try:
                future.set_result(engine.lines(image, layout))
            except Exception as error:
                future.set_exception(error)

        # A hung engine cannot be interrupted, so it runs in a daemon thread, which can be abandoned.
        threading.Thread(target=run_engine, daemon=True).start()
        try:
            lines = future.result(timeout_seconds)
        except Exception as error:
            raise EngineError(str(error) if future.done() else f"no answer within {timeout_seconds:g} s") from error
        self._idle_engines.append(engine)
        return lines
