"""The RapidOCR engine: text detection and recognition with its ONNX models."""
