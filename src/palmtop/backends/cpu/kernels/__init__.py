"""Kernel generators, one family to a file."""
