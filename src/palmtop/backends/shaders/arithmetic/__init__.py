"""Every tensor type and pointwise op, on hardware that has only 32-bit numbers."""
