"""Running a reader. Evaluation and every user interface go through `Reader`."""

import copy
import logging
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from textsr.decoding.confidence import predict_confidences, replace_confidences
from textsr.decoding.decoder import PageDecoder
from textsr.decoding.word_prior import WordPrior
from textsr.enhancement.enhancer import Enhancer
from textsr.enhancement.routing import LayoutChoice
from textsr.errors import EngineError
from textsr.imaging.geometry import Quad, box_to_quad, crop_line, get_image_box, get_quad_size, map_to_page
from textsr.imaging.text_statistics import measure_text
from textsr.imaging.transforms import Layout, Pixels
from textsr.layout.foreground import estimate_baseline, is_text_like
from textsr.ocr.pool import EnginePool
from textsr.ocr.registry import get_engine_spec
from textsr.ocr.tesseract.line_recovery import is_covered, is_short_page, recover_missed_lines, select_segmentation
from textsr.ocr.text import Line
from textsr.reader.branch_outputs import BranchOutputs
from textsr.reader.diagnostics import build_warnings
from textsr.reader.preprocessing import PreprocessedImage, preprocess_image
from textsr.reader.results import PageText
from textsr.reader.script_routing import count_characters, is_other_script, may_be_other_script
from textsr.reader.spec import Branch, ReaderBundle

logger = logging.getLogger(__name__)

_MAX_TIGHT_CROP_X_HEIGHTS = 3.0  # a higher line image goes through the detector, which also notices a second line
_MAX_LINE_RETRY_HEIGHT_PX = 64  # a page this low in which no line is detected may be one line that fills it
# In an image in which `measure_text` finds no strokes, a line is kept if it reaches either of these.
_MIN_WORD_CONFIDENCE, _MIN_MEAN_CONFIDENCE = 0.6, 0.85
_MIN_CONTRAST_LEVELS = 8  # in its line mode, Tesseract returns text even for a blank image
_AUTO_PAGE_MODE, _SINGLE_BLOCK_PAGE_MODE, _RAW_LINE_PAGE_MODE = 3, 6, 13
_MAX_CACHED_COMPONENTS = 12  # enhancers, engines and priors; the readers of one search share most of theirs

_component_cache: OrderedDict[object, Any] = OrderedDict()
_component_lock = threading.Lock()


def _get_cached_component[Component](key: object, create_component: Callable[[], Component]) -> Component:
    """Return the component for `key` from a least-recently-used cache that all readers of the process share."""
    with _component_lock:
        component: Component = _component_cache.pop(key) if key in _component_cache else create_component()
        _component_cache[key] = component
        if len(_component_cache) > _MAX_CACHED_COMPONENTS:
            _component_cache.popitem(last=False)
        return component


def get_shared_enhancer(key: str, model_bytes: bytes, thread_count: int = 1, use_gpu: bool = False) -> Enhancer:
    """Return the cached enhancer whose artifact key is `key`, or load it from `model_bytes`."""
    return _get_cached_component(
        (key, thread_count, use_gpu), lambda: Enhancer(model_bytes, thread_count=thread_count, use_gpu=use_gpu)
    )


def _is_confident(line: Line) -> bool:
    return line.confidence >= _MIN_WORD_CONFIDENCE or line.mean_confidence >= _MIN_MEAN_CONFIDENCE


class Reader:
    """Runs `bundle` on images. It is thread-safe, and loads each engine and enhancer on first use.

    Args:
        bundle: The reader's spec and artifacts.
        thread_count: The threads that one image may use.
        use_gpu: Whether enhancers run on a GPU, if ONNX Runtime has one.
        timeout_seconds: An engine's limit for one image. By default, that of `OcrSettings`.
        language_files: Pretrained `.traineddata` contents by language, for a machine on which they are not installed.
    """

    def __init__(
        self,
        bundle: ReaderBundle,
        *,
        thread_count: int = 1,
        use_gpu: bool = False,
        timeout_seconds: float | None = None,
        language_files: Mapping[str, bytes] | None = None,
    ) -> None:
        self.spec = bundle.spec
        self._bundle = bundle
        self._thread_count = thread_count
        self._use_gpu = use_gpu
        self._timeout_seconds = timeout_seconds
        self._language_files = language_files or {}

    def get_engine(self, branch: Branch, page_mode: int | None = None) -> EnginePool:
        """Return the engine of `branch`, in `page_mode` if that is given instead of the reader's."""
        settings = self.spec.get_ocr_settings(branch.engine, self._timeout_seconds)
        settings = settings.edited(page_mode=page_mode or self.spec.page_mode)
        fine_tuned_weights = {name: self._bundle.artifacts[key] for name, key in branch.fine_tuned_keys.items()}
        file_sizes = {name: len(file_bytes) for name, file_bytes in self._language_files.items()}
        return _get_cached_component(
            (settings, repr((file_sizes, branch.fine_tuned_keys)), self._thread_count),
            lambda: EnginePool(settings, {**self._language_files, **fine_tuned_weights}, self._thread_count),
        )

    def preprocess_image(self, pixels: Pixels, layout: Layout, branch: Branch) -> PreprocessedImage:
        def get_enhancer(key: str) -> Enhancer:
            return get_shared_enhancer(key, self._bundle.artifacts[key], self._thread_count, self._use_gpu)

        return preprocess_image(pixels, layout, branch.preprocessor, get_enhancer)

    def recognize_page(
        self,
        pixels: Pixels,
        layout: LayoutChoice = "auto",
        source: str = "",
        page_number: int = 1,
        given_lines: Sequence[Line] | None = None,
    ) -> PageText:
        """Return the text of `pixels`. `source` and `page_number` are only recorded in the result."""
        return self.build_page_result(self.run_branches(pixels, layout, given_lines), source, page_number)

    def recognize_lines(self, pixels: Pixels, layout: LayoutChoice = "auto") -> list[Line]:
        """Return the lines of `pixels` in reading order."""
        return self.run_branches(pixels, layout).fuse_lines(self.spec.branch_weights)

    def build_page_result(self, outputs: BranchOutputs, source: str = "", page_number: int = 1) -> PageText:
        """Fuse `outputs`, and add the warnings and the record of the steps taken."""
        lines = outputs.fuse_lines(self.spec.branch_weights)
        direction_x, direction_y = sum((line.corners[1] - line.corners[0] for line in lines), start=np.zeros(2))
        branches = [outputs.routed_branch] if outputs.routed_branch else self.spec.branches
        page = outputs.to_page_text(
            self._calibrate_confidences(outputs, lines),
            source,
            page_number,
            layout=outputs.layout,
            network=outputs.preprocessed.used_network,
            scale=outputs.preprocessed.scale,
            turned=90 * (round(math.atan2(direction_y, direction_x) / (math.pi / 2)) % 4),
            engines=[f"{it.engine} (tuned)" if it.fine_tuned_keys else it.engine for it in branches],
            lines=len(lines),
            read_again=sum(map(bool, outputs.secondary_lines)),
            changed=sum(line.text != primary.text for line, primary in zip(lines, outputs.primary_lines, strict=True)),
        )
        return replace(page, warnings=build_warnings(lines, outputs.unread_lines, self.spec.lang))

    def _calibrate_confidences(self, outputs: BranchOutputs, lines: list[Line]) -> list[Line]:
        coefficients = self.spec.get_confidence_coefficients()
        if coefficients is None:
            return lines
        return replace_confidences(lines, predict_confidences(outputs.extract_word_features(lines), coefficients))

    def run_branches(
        self, pixels: Pixels, layout: LayoutChoice = "auto", given_lines: Sequence[Line] | None = None
    ) -> BranchOutputs:
        """Run the primary branch on `pixels`, and the secondary branches on its lines of low confidence.

        `given_lines` replace layout analysis: each is read at its corners, and keeps its numbers and identifiers.
        """
        if given_lines is None:
            outputs = self._detect_and_read_lines(pixels, layout)
        else:
            outputs = self._read_given_lines(pixels, given_lines)
        lines = [
            replace(line, baseline=estimate_baseline(pixels, line.corners)) if line.baseline is None else line
            for line in outputs.primary_lines
        ]
        prior = self._get_word_prior()
        outputs = replace(outputs, primary_lines=lines, decoder=PageDecoder(prior.score_token) if prior else None)
        decoded_lines = outputs.decode_primary_lines()
        outputs = replace(
            outputs, secondary_lines=[self._run_secondary_branches(pixels, it, outputs.layout) for it in decoded_lines]
        )
        for index, branch in enumerate(self.spec.branches[1:], 1):
            if branch.reads_other_scripts and may_be_other_script(outputs, index):
                reader = copy.copy(self)
                reader.spec = self.spec.edited(branches=[branch])
                routed = reader.run_branches(pixels, layout, given_lines)
                if is_other_script(routed.primary_lines, count_characters(routed.primary_lines)):
                    return replace(routed, routed_branch=branch)
        return outputs

    def _detect_and_read_lines(self, pixels: Pixels, layout: LayoutChoice) -> BranchOutputs:
        if layout == "auto" and len(pixels) <= (self.spec.line_height or 0):
            layout = "line"
        layouts, has_strokes = self._list_layouts(pixels, layout)
        unread_lines: list[Line] = []
        for tried_layout in layouts:
            start_time = time.perf_counter()
            preprocessed = self.preprocess_image(pixels, tried_layout, self.spec.primary_branch)
            preprocessing_seconds = time.perf_counter() - start_time
            lines = self._run_primary_engine(pixels, preprocessed, tried_layout)
            unread_lines = unread_lines or [line for line in lines if line.is_unread]
            lines = [line for line in lines if line.tokens and (has_strokes or _is_confident(line))]
            if lines:
                break
        size = pixels.shape[1], pixels.shape[0]
        return BranchOutputs(size, tried_layout, preprocessed, preprocessing_seconds, lines, [], unread_lines)

    def _read_given_lines(self, pixels: Pixels, given_lines: Sequence[Line]) -> BranchOutputs:
        lines, unread_lines = [], []
        for given in given_lines:
            line = self._recognize_quad(pixels, given.corners, self.spec.primary_branch)
            if line and line.tokens:
                lines.append(replace(given, tokens=line.tokens, posteriors=line.posteriors, is_unread=False))
            else:
                unread_lines.append(replace(given, tokens=(), posteriors=None, is_unread=True))
        unprocessed = self.preprocess_image(pixels, "page", Branch())
        return BranchOutputs((pixels.shape[1], pixels.shape[0]), "page", unprocessed, 0, lines, [], unread_lines)

    def _get_word_prior(self) -> WordPrior | None:
        decoder, lang = self.spec.decoder, self.spec.lang
        if decoder is None:
            return None
        return _get_cached_component(
            (decoder, lang), lambda: WordPrior(lang, self._bundle.custom_words, decoder.prior_weight)
        )

    def _list_layouts(self, pixels: Pixels, layout: LayoutChoice) -> tuple[list[Layout], bool]:
        """Return the layouts to try until one gives text, and whether the image has strokes or `layout` implies so."""
        if layout != "auto":
            return [layout], True
        statistics, height = measure_text(pixels), len(pixels)
        has_strokes = statistics.x_height > 0
        if statistics.layout == "page":
            return ["page", "line"] if has_strokes and height <= _MAX_LINE_RETRY_HEIGHT_PX else ["page"], True
        has_wide_margins = has_strokes and height > _MAX_TIGHT_CROP_X_HEIGHTS * statistics.x_height
        if has_wide_margins and get_engine_spec(self.spec.primary_branch.engine).needs_tight_line_crops:
            return ["page", "line"], has_strokes
        # A small, skewed table can pass for one line of large glyphs.
        return ["line", "page"] if has_strokes and height > _MAX_LINE_RETRY_HEIGHT_PX else ["line"], has_strokes

    def _run_primary_engine(self, pixels: Pixels, preprocessed: PreprocessedImage, layout: Layout) -> list[Line]:
        """Return the primary engine's lines for `preprocessed`, in the coordinates of `pixels`."""
        branch, image = self.spec.primary_branch, preprocessed.image
        if np.ptp(image) < _MIN_CONTRAST_LEVELS:
            return []
        lines = self.get_engine(branch).recognize_lines(image, layout)
        may_drop_lines = layout == "page" and branch.enhancer_key and get_engine_spec(branch.engine).needs_line_recovery
        if may_drop_lines and self.spec.page_mode == _AUTO_PAGE_MODE and is_short_page(lines, len(image)):
            block_lines = self.get_engine(branch, _SINGLE_BLOCK_PAGE_MODE).recognize_lines(image, layout)
            lines = select_segmentation(lines, block_lines)
        lines = [it.transform_coordinates(preprocessed.map_to_input) for it in lines if it.tokens or it.is_unread]
        return self._recover_lines(pixels, lines) if may_drop_lines and self.spec.recovers_missed_lines else lines

    def _recover_lines(self, pixels: Pixels, lines: list[Line]) -> list[Line]:
        """Add the lines that the text detector finds and `lines` lacks, as unread ones if they cannot be read."""
        from textsr.layout.segmentation import detect_boxes
        from textsr.ocr.rapidocr.detection import get_shared_detector

        boxes = detect_boxes(pixels, get_shared_detector(self._thread_count))
        lines = recover_missed_lines(
            lines,
            [box.quad for box in boxes],
            lambda quad: self._recognize_quad(pixels, quad, self.spec.primary_branch),
        )
        return lines + [
            Line((), quad, is_unread=True)
            for quad, score in boxes
            if not is_covered(quad, lines) and is_text_like(pixels, quad, score)
        ]

    def _run_secondary_branches(self, pixels: Pixels, line: Line, layout: Layout) -> dict[int, Line]:
        """Return what the secondary branches read at `line`, by branch index. One that fails is left out."""
        lines: dict[int, Line] = {}
        if line.confidence >= self.spec.fallback_threshold:
            return lines
        for index, branch in enumerate(self.spec.branches[1:], 1):
            try:
                if result := self._recognize_quad(pixels, line.corners if layout == "page" else None, branch):
                    lines[index] = result
            except EngineError as error:
                logger.warning("The secondary engine %s failed on the line %r: %s", branch.engine, line.text, error)
        return lines

    def _recognize_quad(self, pixels: Pixels, quad: Quad | None, branch: Branch) -> Line | None:
        """Read the line at `quad` with `branch`. If `quad` is None, the whole image is the line."""
        crop = pixels if quad is None else crop_line(pixels, quad)
        page_quad = box_to_quad(get_image_box(pixels)) if quad is None else quad
        preprocessed, engine_spec = self.preprocess_image(crop, "line", branch), get_engine_spec(branch.engine)
        without_margin = replace(preprocessed, image=preprocessed.image_without_margin, margin=0)
        if self.spec.decoder and engine_spec.has_posteriors:  # so that all branches give the line the same frames
            preprocessed = without_margin
        lines = self.get_engine(branch).recognize_lines(preprocessed.image, "line")
        if not lines and engine_spec.needs_line_recovery:  # even the line mode has a layout analysis that can fail
            preprocessed = without_margin
            lines = self.get_engine(branch, _RAW_LINE_PAGE_MODE).recognize_lines(preprocessed.image, "page")
        widest = max(lines, key=lambda line: get_quad_size(line.corners)[0], default=None)
        return widest and widest.transform_coordinates(
            lambda points: map_to_page(page_quad, preprocessed.map_to_input(points) / crop.shape[1::-1])
        )
