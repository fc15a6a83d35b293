"""The `TrainableRecognizer` protocol, and its implementation for each built-in engine."""
