"""Pretraining a `LineNetwork` on synthetic lines."""

from collections import deque
from dataclasses import dataclass
from random import Random

import torch
from torch import Tensor
from torch.nn import functional as F

from textsr.data.synthetic.lines.renderer import LineRenderer
from textsr.models.line_network import LineNetwork, standardize_lines
from textsr.ocr.line_network.model_io import FRAMES_PER_POSITION, INPUT_HEIGHT_PX, POSITION_WIDTH_PX
from textsr.training.device import enable_autocast
from textsr.training.optimizers import Muon

_WIDTH_WEIGHTS = {64: 7, 128: 15, 256: 33, 512: 45}  # relative frequency of each batch width, in pixels
_INTERMEDIATE_LOSS_WEIGHT = 0.3
_MIN_HALF_WEIGHT_LOSS = 0.7  # per character
_MAX_GRADIENT_NORM = 2.0
_REPLAY_DELAY = 300  # rendered batches between the two uses of one


@dataclass(frozen=True)
class _Batch:
    images: Tensor
    languages: Tensor
    position_counts: Tensor
    class_ids: Tensor
    device_lengths: Tensor
    frame_counts: list[int]  # on the host, where the CTC loss reads them
    lengths: list[int]


def sum_robustly(losses: Tensor, lengths: Tensor) -> Tensor:
    """Sum the `losses` of lines, with less weight on illegible ones, whose large gradients are mostly noise."""
    character_losses = losses.detach() / (lengths + 2) * (lengths > 0)  # a line with no text keeps its weight
    # The median keeps the weights nearly equal early in training, when every line has a high loss.
    half_weight_loss = character_losses.median().clamp(min=_MIN_HALF_WEIGHT_LOSS)
    return (losses / (1 + (character_losses / half_weight_loss).square())).sum()


class LinePretrainer:
    """Muon on the hidden matrices and AdamW on the rest. Rendering costs about a step, so a batch is used twice."""

    def __init__(self, network: LineNetwork, renderer: LineRenderer, batch_columns: int, seed: int) -> None:
        self._network, self._renderer, self._batch_columns = network.train(), renderer, batch_columns
        self._random, self._replay_queue = Random(seed), deque[_Batch]()
        self._device = network.head.weight.device
        self._learning_rate = torch.zeros((), device=self._device)
        matrices, adam_parameters = list[Tensor](), list[Tensor]()
        for name, parameter in network.named_parameters():
            is_hidden = parameter.ndim > 1 and parameter.shape[1] > 1 and not name.startswith(("head", "language"))
            (matrices if is_hidden else adam_parameters).append(parameter)
        self._optimizers = [
            Muon(matrices, self._learning_rate, weight_decay=0.05),
            torch.optim.AdamW(adam_parameters, self._learning_rate, (0.9, 0.98), weight_decay=0.01, fused=True),
        ]
        self.step_count = self.line_count = 0

    def train_step(self, learning_rate: float) -> Tensor:
        """Take one step, and return the final output's CTC loss per character."""
        batch = self._get_batch()
        with enable_autocast(self._device):
            outputs = self._network(batch.images.float(), batch.languages, batch.position_counts)
        final_losses, intermediate_losses = (
            F.ctc_loss(
                logits.log_softmax(2, torch.float32).transpose(0, 1),
                batch.class_ids,
                batch.frame_counts,  # type: ignore[arg-type]
                batch.lengths,  # type: ignore[arg-type]
                reduction="none",
                zero_infinity=True,
            )
            for logits in outputs
        )
        character_count = max(1, sum(batch.lengths))
        final_loss, intermediate_loss = (
            sum_robustly(losses, batch.device_lengths) / character_count
            for losses in (final_losses, intermediate_losses)
        )
        self._network.zero_grad()
        (final_loss + _INTERMEDIATE_LOSS_WEIGHT * intermediate_loss).backward()
        torch.nn.utils.clip_grad_norm_(self._network.parameters(), _MAX_GRADIENT_NORM)
        self._learning_rate.fill_(learning_rate)
        for optimizer in self._optimizers:
            optimizer.step()
        self.step_count += 1
        return final_losses.detach().sum() / character_count

    def _get_batch(self) -> _Batch:
        if len(self._replay_queue) > _REPLAY_DELAY:
            return self._replay_queue.popleft()
        (width,) = self._random.choices(list(_WIDTH_WEIGHTS), list(_WIDTH_WEIGHTS.values()))
        lines = self._renderer.render_batch(self._batch_columns // width, INPUT_HEIGHT_PX, width)
        position_counts = (lines.widths + POSITION_WIDTH_PX - 1) // POSITION_WIDTH_PX
        images = standardize_lines(lines.images, lines.widths).half()
        frame_counts, lengths = (FRAMES_PER_POSITION * position_counts).tolist(), lines.lengths.tolist()
        self._replay_queue.append(
            _Batch(images, lines.languages, position_counts, lines.class_ids, lines.lengths, frame_counts, lengths)
        )
        self.line_count += len(lengths)
        return self._replay_queue[-1]
