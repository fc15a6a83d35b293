"""The pixel losses, the CTC loss, and the loss of an enhancer's output under Tesseract's recognizer."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from textsr.models.tesseract_recognizer import TesseractRecognizer
from textsr.training.batch import Batch
from textsr.training.polarity import estimate_contrast
from textsr.training.settings import LossSettings

_WEIGHTING_EXPONENTS = {"sqrt": 0.5, "linear": 1.0, "square": 2.0}
_MAX_ASPECT_RATIO = 16  # the LSTMs' time is proportional to the widest line of a batch
_MAX_LINE_COUNT = 384
_LINE_MARGIN_FRACTION = 0.11  # of a span's height, added on each side
_WIDTH_MULTIPLE_PX = 48
# A line with a higher loss is illegible or mislabeled, and its gradient would train the enhancer to hallucinate.
_MAX_LOSS_PER_CHARACTER = 2.5


def compute_pixel_loss(network_output: Tensor, image: Tensor, batch: Batch, settings: LossSettings) -> Tensor:
    """Return the mean weighted error against `batch.target`. `image` is `network_output` after `to_image`."""
    if settings.pixel == "cross_entropy":
        errors = F.binary_cross_entropy_with_logits(network_output, batch.target, reduction="none")
    elif settings.pixel == "l1":
        errors = (image - batch.target).abs()
    else:
        errors = (image - batch.target).square()
    if settings.weighting == "none":
        weights = batch.edge_map.sign()  # masks the padding
    else:
        weights = batch.edge_map.pow(_WEIGHTING_EXPONENTS[settings.weighting])
    return (errors * weights).mean()


def compute_ctc_losses(
    logits: Tensor, width_fractions: Tensor, labels: Sequence[Sequence[int]], blank_index: int
) -> Tensor:
    """Return the CTC loss of each line. It is 0 for a label that does not fit in its frames.

    Args:
        logits: Shape (N, frames, classes).
        width_fractions: Shape (N,). The fraction of the frames that each line occupies.
        labels: The class indices of each line's text.
        blank_index: The class index of the CTC blank.
    """
    targets = torch.tensor([class_index for label in labels for class_index in label])
    return F.ctc_loss(
        logits.float().log_softmax(-1).transpose(0, 1),
        targets.to(logits.device, non_blocking=True),
        input_lengths=(width_fractions.cpu() * logits.shape[1]).round().long().clamp(min=1),
        target_lengths=torch.tensor([len(label) for label in labels]),
        blank=blank_index,
        reduction="none",
        zero_infinity=True,
    )


def compute_recognizer_loss(image: Tensor, batch: Batch, recognizer: TesseractRecognizer, is_clean: bool) -> Tensor:
    """Return the CTC loss per character on those `batch.text_spans` of `image` that `recognizer` can encode.

    `is_clean` tells whether `image` is already black on white, so that its contrast needs no normalization.
    """
    boxes: list[list[float]] = []
    labels: list[list[int]] = []
    for image_index, span in batch.text_spans:
        if len(labels) == _MAX_LINE_COUNT:
            break
        label = recognizer.encode_text(span.text) if len(span.text) > 1 else None
        if not label:
            continue
        margin = _LINE_MARGIN_FRACTION * (span.bottom - span.top)
        left, top, right, bottom = span.left - margin, span.top - margin, span.right + margin, span.bottom + margin
        aspect_ratio = (right - left) / (bottom - top)
        if aspect_ratio < _MAX_ASPECT_RATIO:
            boxes.append([image_index, left, top, right, bottom, recognizer.height * aspect_ratio])
            labels.append(label)
    if not labels:
        return image.new_zeros(())

    # This copy stays on the CPU, so that computing the frame counts does not synchronize with the GPU.
    cpu_boxes = torch.tensor(boxes, dtype=torch.float64)
    padded_width = _WIDTH_MULTIPLE_PX * (int(cpu_boxes[:, -1].max()) // _WIDTH_MULTIPLE_PX + 1)
    device_boxes = cpu_boxes.float().to(image.device, non_blocking=True)
    line_widths = device_boxes[:, -1]
    lines = _crop_lines(image, device_boxes, recognizer.height, padded_width)
    if not is_clean:
        target_lines = _crop_lines(batch.target, device_boxes, recognizer.height, padded_width)
        lines = _normalize_contrast(lines, target_lines, line_widths)
    logits = recognizer(lines, line_widths / padded_width)
    losses = compute_ctc_losses(logits, cpu_boxes[:, -1] / padded_width, labels, recognizer.blank_index)
    label_lengths = [len(label) for label in labels]
    max_losses = (_MAX_LOSS_PER_CHARACTER * torch.tensor(label_lengths)).to(image.device, non_blocking=True)
    return losses.minimum(max_losses).sum() / sum(label_lengths)


def _crop_lines(images: Tensor, boxes: Tensor, height: int, width: int) -> Tensor:
    """Resample `boxes` of `images` to shape (lines, `height`, `width`), with black at -1 and white padding at 1.

    A row of `boxes` is the image index, the left, top, right and bottom coordinates, and the line's output width.
    """
    image_count, _, image_height, image_width = images.shape
    image_index, left, top, right, bottom, line_width = boxes.T[:, :, None, None]
    output_x = torch.arange(width, device=images.device) + 0.5
    output_y = torch.arange(height, device=images.device)[:, None] + 0.5
    x = left + output_x * (right - left) / line_width
    y = (top + output_y * (bottom - top) / height).clamp(0.5, image_height - 0.5) + image_index * image_height
    # The images are stacked vertically, so that one call of `grid_sample` samples every line.
    stacked_height = image_count * image_height
    grid = torch.stack(torch.broadcast_tensors(2 * x / image_width - 1, 2 * y / stacked_height - 1), -1)
    stacked_images = images.mean(1).reshape(1, 1, stacked_height, image_width)
    lines = F.grid_sample(stacked_images, grid.flatten(0, 1)[None], padding_mode="border", align_corners=False)
    return torch.where(output_x < line_width, 2 * lines.view(-1, height, width) - 1, 1.0)


def _normalize_contrast(lines: Tensor, target_lines: Tensor, line_widths: Tensor) -> Tensor:
    """Make `lines` dark on light at full contrast, using the contrast and polarity of `target_lines`."""
    is_inside = torch.arange(lines.shape[2], device=lines.device) < line_widths[:, None, None]
    intensities = torch.where(is_inside, target_lines, torch.nan).flatten(1)
    dark_level, light_level, is_dark_on_light = (
        value[:, None, None] for value in estimate_contrast(intensities, 0.03, 0.97)
    )
    sign = torch.where(is_dark_on_light, 1.0, -1.0)
    return torch.where(
        is_inside, sign * (2 * lines - dark_level - light_level) / (light_level - dark_level + 0.02), 1.0
    )
