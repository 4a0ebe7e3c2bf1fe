"""Times single kernels, and compares each with the measured limits of the device."""
