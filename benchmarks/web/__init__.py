"""palmtop beside onnxruntime-web, in one browser. Run it with `python -m benchmarks.web`."""
