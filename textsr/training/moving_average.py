"""A moving average of a module's parameters during training."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class MovingAverage:
    """Polynomial-decay averaging (Shamir and Zhang, 2013), whose window grows with the number of steps.

    It removes the noise of a high learning rate, so a run that is scored in mid-schedule ranks as if it had decayed.

    Args:
        module: The module whose parameters are averaged.
        window_fraction: The averaging time constant, as a fraction of the steps so far.
    """

    def __init__(self, module: nn.Module, window_fraction: float) -> None:
        self._parameters: list[Tensor] = list(module.parameters())
        self._averages = [parameter.detach().clone() for parameter in self._parameters]
        self._window_fraction = window_fraction

    @torch.no_grad()
    def update_averages(self, step: int) -> None:
        """Add the parameters as they are after the zero-based `step`."""
        torch._foreach_lerp_(self._averages, self._parameters, 1 / (1 + self._window_fraction * step))

    @contextmanager
    def use_averages(self) -> Iterator[None]:
        """Give the module the averaged parameters for the duration of the block."""
        self._swap_values()
        try:
            yield
        finally:
            self._swap_values()

    def state_dict(self) -> dict[str, Tensor]:
        """Return the averages, by parameter index."""
        return {str(index): average for index, average in enumerate(self._averages)}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restore `state`, a result of `state_dict`."""
        for key, average in self.state_dict().items():
            average.copy_(state[key])

    def _swap_values(self) -> None:
        for parameter, average in zip(self._parameters, self._averages, strict=True):
            parameter.data, average.data = average.data, parameter.data
