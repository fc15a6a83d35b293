"""The surrogate optimizer of the fusion weights: gradient descent on the CTC loss of Tesseract's recognizer."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from textsr.data.line_extraction import LINE_PADDING_PX, TrainingLine
from textsr.imaging.transforms import Pixels
from textsr.models.tesseract_recognizer import TesseractRecognizer
from textsr.training.line_batches import LineBatches
from textsr.training.losses import compute_ctc_losses
from textsr.training.recognizers.tesseract_inputs import prepare_tesseract_batch

_STEP_COUNT = 16
_LEARNING_RATE = 0.35
_BATCH_WIDTH = 70  # total width of a step's lines, in line heights


def optimize_fusion_weights(
    lines: Sequence[TrainingLine], member_outputs: Sequence[Sequence[Pixels]], member_count: int, language_file: bytes
) -> list[float]:
    """Find the weighted average of the members' outputs that minimizes the CTC loss on `lines`.

    Args:
        lines: The labeled lines.
        member_outputs: For each line, the output image of each member.
        member_count: The number of members.
        language_file: The Tesseract language file that provides the recognizer.

    Returns:
        One weight per member. They sum to 1, and are uniform if the recognizer can encode no label.
    """
    recognizer = TesseractRecognizer(language_file)
    rng = np.random.default_rng(0)
    outputs_by_line_id = {id(line): outputs for line, outputs in zip(lines, member_outputs, strict=True)}
    encodable_lines = [line for line in lines if recognizer.encode_text(line.text)]
    batches = LineBatches(encodable_lines, (), 0, _BATCH_WIDTH, seed=0)
    weight_logits = torch.zeros(member_count, requires_grad=True)
    optimizer = torch.optim.Adam([weight_logits], _LEARNING_RATE, betas=(0.6, 0.99))
    for step in range(_STEP_COUNT if encodable_lines else 0):
        batch, weights = batches[step], weight_logits.softmax(0)
        images = [torch.tensordot(weights, _stack_and_pad(outputs_by_line_id[id(line)], line), 1) for line in batch]
        inputs, width_fractions = prepare_tesseract_batch(images, batch, recognizer.height, rng)
        labels = [recognizer.encode_text(line.text) or [] for line in batch]
        losses = compute_ctc_losses(
            recognizer(inputs, width_fractions), width_fractions, labels, recognizer.blank_index
        )
        optimizer.zero_grad()
        # The logarithm keeps a few lines that are illegible under all weights from dominating the gradient.
        losses.log1p().sum().backward()
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / _STEP_COUNT)
        optimizer.step()
    return list(weight_logits.softmax(0).tolist())


def _stack_and_pad(outputs: Sequence[Pixels], line: TrainingLine) -> Tensor:
    """Stack `outputs` into a tensor in 0..1, with the padding of `line.pixels` at their scale."""
    padding = LINE_PADDING_PX * round(len(outputs[0]) / line.box_size[0])
    return F.pad(torch.from_numpy(np.stack(outputs)) / 255, (padding,) * 4, "replicate")
