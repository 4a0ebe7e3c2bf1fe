"""Compares settings by timing them in interleaved samples, for `compare`, `tune` and a profile's advice."""
