"""The cases of `palmtop bench` beside NumPy, PyTorch and ONNX Runtime: `python -m benchmarks.kernels --help`."""
