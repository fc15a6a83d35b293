"""Creation of ONNX Runtime sessions, with the options that all of textsr's networks share."""

import onnxruntime

from textsr.errors import TextsrError


def create_session(
    model_bytes: bytes, source: str, thread_count: int, use_gpu: bool = False
) -> onnxruntime.InferenceSession:
    """Return an inference session for the ONNX model `model_bytes`.

    Args:
        model_bytes: The serialized model.
        source: The model's name or path, for the error message.
        thread_count: The number of threads per inference. 0 means one per core.
        use_gpu: Whether to use CUDA if it is available.

    Raises:
        TextsrError: `model_bytes` is not a valid model.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = 4
    options.enable_mem_pattern = False  # it would cache an allocation plan for every input size
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    options.add_session_config_entry("session.force_spinning_stop", "1")  # idle threads release their cores
    requested_providers = ["CUDAExecutionProvider", "CPUExecutionProvider"] if use_gpu else ["CPUExecutionProvider"]
    providers = [name for name in requested_providers if name in onnxruntime.get_available_providers()]
    try:
        return onnxruntime.InferenceSession(model_bytes, options, providers)
    except Exception as error:  # ONNX Runtime's exceptions have no other common base class
        raise TextsrError(f"{source} is damaged, or is not an ONNX model.") from error
