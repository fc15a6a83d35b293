"""The training device: its selection, memory limit, mixed precision and CUDA graphs."""

import gc
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from textsr.training.batch import Batch

StepFunction = Callable[[Batch], Tensor]
_CUDA_OVERHEAD_FRACTION = 0.1  # of a trial's GPU memory; PyTorch's limit excludes the CUDA context and graphs
_WARMUP_STEP_COUNT = 3  # per batch shape, in which cuDNN selects algorithms and the optimizer allocates its state


def get_default_device() -> torch.device:
    """Return the current CUDA device if there is one, and otherwise the CPU."""
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def acquire_device(gpu_fraction: float) -> torch.device:
    """Return the device for a trial that reserved `gpu_fraction` of a GPU, and limit its memory to that fraction.

    Ray neither hides GPUs from a task that reserved none nor enforces a fractional reservation.
    """
    device = get_default_device() if gpu_fraction else torch.device("cpu")
    if device.type == "cuda":
        memory_fraction = 1.0 if gpu_fraction >= 1 else gpu_fraction * (1 - _CUDA_OVERHEAD_FRACTION)
        torch.cuda.set_per_process_memory_fraction(memory_fraction, device)
    return device


def get_memory_limit(device: torch.device) -> int:
    """Return the number of bytes that this process may allocate on the CUDA `device`."""
    total_bytes = torch.cuda.get_device_properties(device).total_memory
    return int(torch.cuda.get_per_process_memory_fraction(device) * total_bytes)


def diagnose_gpu() -> str | None:
    """Return the reason why PyTorch cannot train on this node's GPU, or None if it can.

    Ray's GPU count includes Apple and Intel devices, and NVIDIA devices that this PyTorch build does not support.
    """
    if not torch.cuda.is_available():
        return f"PyTorch {torch.__version__} finds no CUDA device there"
    try:
        torch.nn.Conv2d(1, 1, 3).cuda()(torch.ones(1, 1, 8, 8, device="cuda")).sum().backward()
        torch.cuda.synchronize()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return None


@cache
def get_compute_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` supports it natively, and otherwise float32, which is faster than emulation."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if is_native else torch.float32


def enable_autocast(device: torch.device) -> torch.autocast:
    """Return a context manager that enables mixed precision if `device` supports bfloat16 natively."""
    is_enabled = get_compute_dtype(device) == torch.bfloat16
    # The cast cache is incompatible with CUDA graph capture.
    return torch.autocast(device.type, torch.bfloat16, is_enabled, cache_enabled=False)


@contextmanager
def disable_garbage_collection() -> Iterator[None]:
    """Disable the cyclic garbage collector for the duration of the block."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _CapturedStep(NamedTuple):
    graph: torch.cuda.CUDAGraph
    static_batch: Batch
    static_loss: Tensor


class CudaGraphStep:
    """Replays a training step as one CUDA graph per batch shape, which removes the kernel launch overhead."""

    def __init__(self) -> None:
        self._call_counts: Counter[torch.Size] = Counter()
        self._captured_steps: dict[torch.Size, _CapturedStep] = {}
        self._side_stream = torch.cuda.Stream()

    def __call__(self, run_step: StepFunction, batch: Batch) -> Tensor:
        """Return the loss `run_step(batch)`, which must depend only on the tensors of `batch`.

        Every call must pass the same function. It is not stored, because its trainer would then be in a cycle.
        """
        shape = batch.inputs.shape
        self._call_counts[shape] += 1
        if self._call_counts[shape] <= _WARMUP_STEP_COUNT:
            return self._run_eagerly(run_step, batch)
        if shape not in self._captured_steps:
            self._captured_steps[shape] = self._capture_step(run_step, batch)
        graph, static_batch, static_loss = self._captured_steps[shape]
        static_batch.inputs.copy_(batch.inputs)
        static_batch.target.copy_(batch.target)
        static_batch.edge_map.copy_(batch.edge_map)
        graph.replay()
        return static_loss

    def _run_eagerly(self, run_step: StepFunction, batch: Batch) -> Tensor:
        main_stream = torch.cuda.current_stream()
        self._side_stream.wait_stream(main_stream)
        with torch.cuda.stream(self._side_stream):
            loss = run_step(batch)
        main_stream.wait_stream(self._side_stream)
        return loss

    def _capture_step(self, run_step: StepFunction, batch: Batch) -> _CapturedStep:
        graph = torch.cuda.CUDAGraph()
        static_batch = Batch(batch.inputs.clone(), batch.target.clone(), batch.edge_map.clone())
        # The mode is thread-local because the data loader's threads pin memory during the capture.
        capture = torch.cuda.graph(graph, stream=self._side_stream, capture_error_mode="thread_local")
        # Collecting an earlier graph during the capture would invalidate it (pytorch/pytorch#161037).
        with disable_garbage_collection(), capture:
            static_loss = run_step(static_batch)
        return _CapturedStep(graph, static_batch, static_loss)
