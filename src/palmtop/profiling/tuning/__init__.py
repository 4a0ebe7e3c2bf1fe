"""Compares settings by timing them in alternation, for `compare`, `tune` and a profile's advice."""
