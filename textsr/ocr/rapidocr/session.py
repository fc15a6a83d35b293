"""Opening RapidOCR's recognizer. Preparing the pretrained graph takes longer than reading a line, so it is cached."""

import hashlib
from contextlib import suppress
from pathlib import Path

from onnxruntime import InferenceSession
from platformdirs import user_cache_path

from textsr.ocr.rapidocr.model_io import MODEL_SHA256
from textsr.utils.files import write_atomically
from textsr.utils.onnx_session import create_session
from textsr.version import __version__

# The source of these sibling modules is part of the cache key, since it determines the prepared graph.
_PREPARATION_MODULES = ("charsets", "model_io", "onnx_graph")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def open_recognizer_session(
    lang: str, whitelist: str | None, fine_tuned_model: bytes | None, thread_count: int
) -> InferenceSession:
    """Open the recognizer `fine_tuned_model`, or the pretrained one for `lang`, restricted to any `whitelist`."""
    model_bytes = (
        _prepare_model(lang, whitelist, fine_tuned_model)
        if fine_tuned_model
        else _load_pretrained_model(lang, whitelist)
    )
    return create_session(model_bytes, "RapidOCR's recognizer", thread_count)


def _prepare_model(lang: str, whitelist: str | None, fine_tuned_model: bytes | None) -> bytes:
    from textsr.ocr.rapidocr.onnx_graph import build_inference_model  # imports onnx, which a cache hit does not need

    return build_inference_model(lang, whitelist, fine_tuned_model)


def _load_pretrained_model(lang: str, whitelist: str | None) -> bytes:
    """Return the cached model, or prepare it again if its file is missing or fails the SHA-256 that it begins with."""
    cache_path = _get_cache_path(lang, whitelist)
    with suppress(OSError), cache_path.open("rb") as file:
        checksum, model_bytes = file.read(_CHECKSUM_BYTES), file.read()
        if hashlib.sha256(model_bytes).digest() == checksum:
            return model_bytes
    model_bytes = _prepare_model(lang, whitelist, None)
    with suppress(OSError):
        write_atomically(cache_path, hashlib.sha256(model_bytes).digest() + model_bytes)
    return model_bytes


def _get_cache_path(lang: str, whitelist: str | None) -> Path:
    key = hashlib.sha256(repr((__version__, lang, whitelist, MODEL_SHA256["rec"])).encode())
    for name in _PREPARATION_MODULES:
        key.update(Path(__file__).with_stem(name).read_bytes())
    return user_cache_path("textsr") / f"rapidocr-{key.hexdigest()[:16]}.bin"
