"""Batches of synthetic text, rendered on the CPU and degraded on the training device."""

import gc
import os
import queue
import threading
from collections import deque
from collections.abc import Iterator
from random import Random

import torch
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset

from textsr.data.synthetic.degradation import SceneBatch, degrade_scenes
from textsr.data.synthetic.layouts import SceneRenderer
from textsr.data.synthetic.typesetting import OVERSAMPLING_FACTOR, TextSpan
from textsr.models.super_resolution import SuperResolutionModel
from textsr.training.batch import Batch, adjust_stroke_width, compute_edge_map
from textsr.training.device import get_memory_limit
from textsr.training.settings import RenderedSettings, TrainSettings
from textsr.utils.concurrency import get_cpu_count

# Sizes are (height, width) in low-resolution pixels.
_PAGE_REGION_SIZE_PX = (64, 128)
_LINE_SIZES_PX = [(20, 128), (20, 128), (24, 128), (24, 128), (28, 160), (36, 192), (48, 192)]
_MAX_REPLAY_BYTES = 4 << 30
_MAX_REPLAY_MEMORY_FRACTION = 0.25  # of the trial's GPU memory
_MIN_REPLAY_BATCH_COUNT = 8


class _SceneDataset(Dataset[SceneBatch]):
    """An infinite sequence of batches without degradation. Each depends only on `seed` and its index."""

    def __init__(self, settings: RenderedSettings, seed: int) -> None:
        self._settings, self._seed = settings, seed
        self._renderer = SceneRenderer(settings)

    def __getitem__(self, batch_index: int) -> SceneBatch:
        rng = Random(f"{self._seed}/{batch_index}")
        is_line_batch = rng.random() < self._settings.lines
        render_scene = self._renderer.render_line if is_line_batch else self._renderer.render_page
        height, width = rng.choice(_LINE_SIZES_PX) if is_line_batch else _PAGE_REGION_SIZE_PX
        # Lines are the easier task, so their batches have half as many pixels.
        scene_count = max(2, self._settings.pixels // (height * width * (2 if is_line_batch else 1)))
        return SceneBatch.from_scenes([render_scene(height, width, rng) for _ in range(scene_count)])


class _ReplayBuffer:
    """Keeps a GPU busy: worker processes render continuously, and a recent batch is reused if no new one is ready."""

    def __init__(self, dataset: _SceneDataset, first_index: int, device: torch.device, pixels_per_batch: int) -> None:
        worker_count = max(1, int(os.environ.get("OMP_NUM_THREADS") or get_cpu_count()) - 2)
        gc.collect()  # otherwise the forked workers would try to free the CUDA graphs of an earlier run
        self._loader = DataLoader(
            dataset,
            batch_size=None,
            sampler=range(first_index, 1 << 40),
            num_workers=worker_count,
            pin_memory=True,
            in_order=False,
            multiprocessing_context="fork",
        )
        self._new_batches: queue.Queue[SceneBatch | Exception] = queue.Queue(4)
        capacity_bytes = min(_MAX_REPLAY_BYTES, int(_MAX_REPLAY_MEMORY_FRACTION * get_memory_limit(device)))
        bytes_per_batch = 3 * OVERSAMPLING_FACTOR**2 * pixels_per_batch
        self._recent_batches: deque[SceneBatch] = deque(maxlen=capacity_bytes // bytes_per_batch)
        self._device = device
        self._rng = Random(first_index)
        self._is_open = True
        threading.Thread(target=self._enqueue_batches, args=(iter(self._loader),), daemon=True).start()

    def _enqueue_batches(self, batches: Iterator[SceneBatch]) -> None:
        try:
            while self._is_open:
                self._new_batches.put(next(batches))
        except Exception as error:
            self._new_batches.put(error)

    def sample_batch(self) -> SceneBatch:
        if self._new_batches.empty() and len(self._recent_batches) >= _MIN_REPLAY_BATCH_COUNT:
            return self._rng.choice(self._recent_batches)
        batch_or_error = self._new_batches.get()
        if isinstance(batch_or_error, Exception):
            raise batch_or_error
        self._recent_batches.append(batch_or_error.to(self._device))
        return self._recent_batches[-1]

    def close(self) -> None:
        self._is_open = False
        self._recent_batches.clear()  # the loader's thread may outlive the trainer
        while not self._new_batches.empty():
            self._new_batches.get()


class SyntheticBatches:
    """Synthetic batches for `model`.

    On a CPU, a batch depends only on `seed` and its index. On a GPU, scenes are reused with new degradation while the
    next ones are rendered, which depends on timing.
    """

    def __init__(self, model: SuperResolutionModel, settings: TrainSettings, device: torch.device, seed: int) -> None:
        self._model, self._settings, self._seed, self._device = model, settings, seed, device
        self._dataset = _SceneDataset(settings.rendered, seed)
        self._generator = torch.Generator(device)
        self._replay_buffer: _ReplayBuffer | None = None

    def get_batch(self, batch_index: int) -> Batch:
        """Return the batch with index `batch_index`."""
        model_settings, loss_settings = self._model.settings, self._settings.loss
        scenes = self._get_scenes(batch_index)
        degraded = degrade_scenes(scenes, self._generator.manual_seed((self._seed << 32) + batch_index))
        target = degraded.clean_images if model_settings.target == "clean" else degraded.hr_images
        downscale_factor = OVERSAMPLING_FACTOR // model_settings.scale
        if downscale_factor > 1:
            target = F.avg_pool2d(target, downscale_factor)
        if model_settings.target == "clean":
            target = adjust_stroke_width(target, loss_settings.stroke)
        edge_map = F.interpolate(degraded.window_masks, scale_factor=model_settings.scale)
        if loss_settings.weighting != "none":
            edge_map = edge_map * compute_edge_map(target)
        text_spans = []
        if loss_settings.recogniser:
            text_spans = [
                (image_index, TextSpan(text, *(coordinate / downscale_factor for coordinate in box)))
                for image_index, spans in enumerate(scenes.spans)
                for text, *box in spans
            ]
        lr_images, target = (
            image.expand(-1, model_settings.channels, -1, -1) for image in (degraded.lr_images, target)
        )
        return Batch(self._model.prepare_input(lr_images), target, edge_map, text_spans)

    def close(self) -> None:
        """Stop the rendering processes, if any."""
        if self._replay_buffer:
            self._replay_buffer.close()

    def _get_scenes(self, batch_index: int) -> SceneBatch:
        if self._device.type != "cuda":
            return self._dataset[batch_index]
        if self._replay_buffer is None:
            self._replay_buffer = _ReplayBuffer(
                self._dataset, batch_index, self._device, self._settings.rendered.pixels
            )
        return self._replay_buffer.sample_batch()
