"""ONNX Runtime, on its CPU execution provider."""
