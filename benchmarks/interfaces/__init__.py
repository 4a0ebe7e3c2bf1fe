"""Each way into palmtop beside its peer. Run it with `python -m benchmarks.interfaces`."""
