"""Export of trained models to ONNX and `.traineddata`, and edits to exported ONNX models."""
