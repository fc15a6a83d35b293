"""Random parameters for a batch of lines."""

import torch
from torch import Tensor

from textsr.data.synthetic.image_ops import BatchRandom


class LineRandom(BatchRandom):
    def sample_optional(self, probability: float | Tensor, low: float, high: float, default: float = 0) -> Tensor:
        """Return (line, 1, 1, 1) values that are uniform with `probability`, and otherwise `default`."""
        return torch.where(self.sample_bernoulli(probability), self.sample_uniform(low, high), default)

    def sample_column(self, low: float = 0, high: float = 1, probability: float = 1, default: float = 0) -> Tensor:
        """Return the same as `sample_optional`, shaped (line, 1) to broadcast over a line's characters."""
        values = self.sample_uniform(low, high)
        return (values if probability == 1 else torch.where(self.sample_bernoulli(probability), values, default))[
            :, 0, 0
        ]

    def sample_row(self, length: int) -> Tensor:
        """Return (line, `length`) values that are uniform in 0..1."""
        return torch.rand(self.batch_size, length, generator=self.generator, device=self.device)

    def sample_indices(self, stop: int, length: int = 1) -> Tensor:
        """Return (line, `length`) integers below `stop`."""
        return torch.randint(stop, (self.batch_size, length), generator=self.generator, device=self.device)

    def sample_categories(self, weights: Tensor) -> Tensor:
        """Return one column index for each row of `weights`, by the exponential race."""
        return (weights / torch.empty_like(weights).exponential_(generator=self.generator)).argmax(1)
