"""A disk cache of the inputs of a recognizer's trainable layers, which trials share across processes."""

from contextlib import suppress
from pathlib import Path

import safetensors
import safetensors.torch

from textsr.training.recognizers.protocol import RecognizerBatch
from textsr.utils.files import write_atomically

_MAX_DIRECTORY_BYTES = 2 << 30
_SIZE_CHECK_INTERVAL_WRITES = 32  # each check lists the directory


class FeatureCache:
    """Stores one file per batch. An I/O error is a cache miss, and a full directory accepts no more batches.

    Args:
        directory: Created on the first write. Its owner deletes it.
        key: A hash of everything other than the batch index on which a batch depends.
        max_bytes: The approximate limit on the total size of `directory`, over all keys.
    """

    def __init__(self, directory: Path, key: str, max_bytes: int = _MAX_DIRECTORY_BYTES) -> None:
        self._directory, self._key, self._max_bytes = directory, key, max_bytes
        self._write_count = 0
        self._is_full = False

    def load_batch(self, batch_index: int) -> RecognizerBatch | None:
        """Return batch `batch_index` on the CPU, or None if it is not cached."""
        try:
            return RecognizerBatch(**safetensors.torch.load(self._get_path(batch_index).read_bytes()))
        except (OSError, safetensors.SafetensorError):
            return None

    def save_batch(self, batch_index: int, batch: RecognizerBatch) -> None:
        """Store `batch` as batch `batch_index`, unless the directory is full."""
        with suppress(OSError):
            if self._write_count % _SIZE_CHECK_INTERVAL_WRITES == 0 and not self._is_full:
                total_bytes = sum(path.stat().st_size for path in self._directory.glob("*.safetensors"))
                self._is_full = total_bytes >= self._max_bytes
            if not self._is_full:
                self._write_count += 1
                tensors = {name: tensor.cpu().contiguous() for name, tensor in batch._asdict().items()}
                write_atomically(self._get_path(batch_index), safetensors.torch.save(tensors))

    def _get_path(self, batch_index: int) -> Path:
        return self._directory / f"{self._key}-{batch_index}.safetensors"
