"""Kernels against the measured limits of the device."""
