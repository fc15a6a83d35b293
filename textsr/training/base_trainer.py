"""The training loop, timing and checkpoint state that all trainers share. It uses neither Ray nor files."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from textsr.errors import DivergenceError
from textsr.training.recognizers.protocol import CudnnMode
from textsr.training.settings import TrainingDuration
from textsr.utils.environment import configure_allocator

_LOSS_CHECK_INTERVAL_STEPS = 200  # each check synchronizes with the GPU


class BaseTrainer(ABC):
    """A resumable training loop. A batch depends only on `seed` and the step, so a checkpoint has no random state.

    Args:
        duration: The length of the run.
        device: The training device.
        seed: Seeds PyTorch's global generator, which initializes the weights.
        cudnn_mode: How GPU kernels are selected for each new batch shape.

    Attributes:
        clock: Returns the time in seconds by which the run is measured. By default, it is wall time.
    """

    def __init__(self, duration: TrainingDuration, device: torch.device, seed: int, cudnn_mode: CudnnMode) -> None:
        self.duration = duration
        self.device = device
        self.step = 0
        self.elapsed_seconds = 0.0
        self.clock: Callable[[], float] = time.perf_counter
        if device.type == "cuda":
            torch.backends.cudnn.enabled = cudnn_mode != "off"
            torch.backends.cudnn.benchmark = cudnn_mode == "benchmark"
            torch.set_float32_matmul_precision("high")
        else:
            torch.set_flush_denormal(True)
            configure_allocator()
        torch.manual_seed(seed)

    @abstractmethod
    def _run_step(self) -> Tensor:
        """Run one optimization step and return its loss."""

    @abstractmethod
    def _get_stateful_components(self) -> dict[str, Any]:
        """Return the modules and optimizers that training changes, by their key prefix in checkpoints."""

    def close(self) -> None:  # noqa: B027
        """Stop any data loader processes. A trainer has no reference cycle, so its last reference frees its memory."""

    @property
    def progress(self) -> float:
        """The completed fraction of the run."""
        return self.duration.get_progress(self.step, self.elapsed_seconds)

    def train_until(self, progress: float) -> float:
        """Train until the fraction `progress` of the run is complete, and return the mean loss of those steps.

        Raises:
            Diverged: The loss became NaN or infinite.
        """
        total_loss = torch.zeros((), device=self.device)
        first_step = self.step
        start_time = self.clock() - self.elapsed_seconds
        while self.progress < progress:
            total_loss += self._run_step()
            self.step += 1
            if self.step % _LOSS_CHECK_INTERVAL_STEPS == 0 and not total_loss.isfinite():
                break
            self.elapsed_seconds = self.clock() - start_time
        if not total_loss.isfinite():
            raise DivergenceError(f"The loss became NaN or infinite by step {self.step}; try a lower learning rate.")
        return total_loss.item() / max(1, self.step - first_step)

    def state_dict(self) -> dict[str, Tensor]:
        """Return a CPU copy of everything that resuming needs, as a flat dict that safetensors can store."""
        tensors = {
            f"{prefix}/{name}": value
            for prefix, component in self._get_stateful_components().items()
            for name, value in component.state_dict().items()
        }
        tensors["clock"] = torch.tensor([self.step, self.elapsed_seconds], dtype=torch.float64)
        return {
            name: value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
            for name, value in tensors.items()
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Resume from `state`, a result of `state_dict`."""
        for prefix, component in self._get_stateful_components().items():
            component.load_state_dict(
                {key.removeprefix(f"{prefix}/"): value for key, value in state.items() if key.startswith(f"{prefix}/")}
            )
        self.step, self.elapsed_seconds = int(state["clock"][0]), float(state["clock"][1])
