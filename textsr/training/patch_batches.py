"""Batches of patches from the dataset's image pairs, which stay in the training device's memory."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from textsr.data.synthetic.typesetting import TextSpan
from textsr.data.training_pairs import TrainingPair
from textsr.errors import TextsrError
from textsr.imaging.transforms import Pixels, convert_channels, resize_image
from textsr.models.super_resolution import SuperResolutionModel
from textsr.training.batch import Batch, adjust_stroke_width, compute_edge_map
from textsr.training.pair_variants import add_pair_variants
from textsr.training.settings import TrainSettings

_LINE_PATCH_SIZE_PX = (32, 192)  # for the recognizer loss: large enough to contain most low-resolution lines


def to_image_tensor(pixels: Pixels, channels: int) -> Tensor:
    """Convert the uint8 image `pixels` to a tensor of shape (1, `channels`, H, W) in 0..1."""
    return torch.from_numpy(np.atleast_3d(convert_channels(pixels, channels)).transpose(2, 0, 1) / np.float32(255))[
        None
    ]


class PatchBatches:
    """The patches of `pairs` in shuffled epochs. A batch depends only on `seed` and its index.

    All images are stored in one flat buffer, so that a batch is a single gather whatever their sizes.
    """

    def __init__(
        self,
        pairs: Sequence[TrainingPair],
        model: SuperResolutionModel,
        settings: TrainSettings,
        device: torch.device,
        seed: int,
    ) -> None:
        if not pairs:
            raise TextsrError(
                "There are no high-resolution training images; train on synthetic text (rendered.share = 1)."
            )
        self._settings, self._seed, self._network_scale = settings, seed, model.network_scale
        uses_whole_lines = settings.loss.recogniser > 0 and any(pair.text for pair in pairs)
        patch_size: Sequence[int] = settings.patches.size
        self._batch_size = settings.patches.batch
        if uses_whole_lines:
            input_scale = model.settings.scale // model.network_scale
            patch_size = [size * input_scale for size in _LINE_PATCH_SIZE_PX]
            self._batch_size = max(2, settings.patches.batch // 4)
        multiple = model.network.size_multiple
        self._patch_size = [math.ceil(size / multiple) * multiple for size in patch_size]

        flat_inputs, flat_targets, patch_tables = [], [], []
        self._text_spans: list[TextSpan | None] = []
        buffer_offset = 0
        for image_index, pair in enumerate(add_pair_variants(pairs, settings.patches.variants)):
            inputs, target, span = self._prepare_pair(pair, model)
            height, width = inputs.shape[-2:]
            tops, lefts = (
                torch.arange(0, image_size - size + 1, stride)
                for image_size, size, stride in zip(
                    (height, width), self._patch_size, settings.patches.stride, strict=True
                )
            )
            if uses_whole_lines:
                tops, lefts = tops[:1], lefts[:1]
            origins = torch.cartesian_prod(tops, lefts)
            image_columns = torch.tensor([image_index, buffer_offset, width]).expand(len(origins), 3)
            patch_tables.append(torch.cat([image_columns, origins], 1).int())
            self._text_spans.append(span if uses_whole_lines and [height, width] == self._patch_size else None)
            flat_inputs.append(_flatten_to_uint8(inputs))
            flat_targets.append(_flatten_to_uint8(target))
            buffer_offset += height * width
        self._input_buffer = torch.cat(flat_inputs).to(device)
        self._target_buffer = torch.cat(flat_targets).to(device)
        # One row per patch: the image's index, buffer offset and width, and the patch's top and left.
        self._patch_table = torch.cat(patch_tables)
        self._epoch = -1

    def __len__(self) -> int:
        return len(self._patch_table)

    def get_batch(self, batch_index: int) -> Batch:
        """Return the batch with index `batch_index`, counted across epochs."""
        epoch, index_in_epoch = divmod(batch_index, max(1, len(self) // self._batch_size))
        if epoch != self._epoch:
            generator = torch.Generator().manual_seed(self._seed + epoch)
            order = torch.randperm(max(len(self), self._batch_size), generator=generator)
            self._shuffled_table = self._patch_table[order % len(self)]
            self._device_table = self._shuffled_table.to(self._input_buffer.device)
            self._epoch = epoch
        rows = slice(index_in_epoch * self._batch_size, (index_in_epoch + 1) * self._batch_size)
        patches = self._device_table[rows].long()
        target = self._gather_patches(self._target_buffer, patches, self._network_scale)
        spans = [self._text_spans[image_index] for image_index in self._shuffled_table[rows, 0].tolist()]
        return Batch(
            inputs=self._gather_patches(self._input_buffer, patches, 1),
            target=target[:, :-1],
            edge_map=target[:, -1:],
            text_spans=[(index, span) for index, span in enumerate(spans) if span],
        )

    def _prepare_pair(self, pair: TrainingPair, model: SuperResolutionModel) -> tuple[Tensor, Tensor, TextSpan | None]:
        """Return the network's input, the target with its edge map as the last channel, and the text's span.

        Both images are padded to at least the patch size.
        """
        settings, network_scale = model.settings, model.network_scale
        target_image = pair.clean_image if settings.target == "clean" else pair.hr_image
        assert target_image is not None
        target_size = (settings.scale * size for size in pair.lr_image.shape[:2])
        target = to_image_tensor(resize_image(target_image, *target_size), settings.channels)
        if settings.target == "clean":
            target = adjust_stroke_width(target, self._settings.loss.stroke)
        inputs = model.prepare_input(to_image_tensor(pair.lr_image, settings.channels))
        padding = model.padding_px * network_scale if self._settings.patches.padded else 0
        if padding:
            inputs = model.pad_input(inputs)
        span = None
        if pair.text:
            span = TextSpan(pair.text, padding, padding, padding + target.shape[3], padding + target.shape[2])
        extra_height = max(0, self._patch_size[0] - inputs.shape[2])
        extra_width = max(0, self._patch_size[1] - inputs.shape[3])
        padded_target = F.pad(
            torch.cat([target, compute_edge_map(target)], 1),
            (padding, padding + extra_width * network_scale, padding, padding + extra_height * network_scale),
        )
        return F.pad(inputs, (0, extra_width, 0, extra_height), mode="replicate"), padded_target, span

    def _gather_patches(self, buffer: Tensor, patches: Tensor, scale: int) -> Tensor:
        """Gather the rows `patches` of the patch table from `buffer`, whose images are `scale` times the input size."""
        _, offset, width, top, left = patches.T[:, :, None, None]
        y, x = (torch.arange(size * scale, device=buffer.device) for size in self._patch_size)
        indices = offset * scale**2 + (top * scale + y[:, None]) * (width * scale) + left * scale + x
        return buffer[indices].permute(0, 3, 1, 2) / 255


def _flatten_to_uint8(image: Tensor) -> Tensor:
    """Convert `image` from shape (1, C, H, W) in 0..1 to uint8 of shape (H * W, C)."""
    return (image[0].flatten(1).T * 255).round().to(torch.uint8)
