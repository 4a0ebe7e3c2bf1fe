"""What runs a model inside the C library: one package for each backend that can be exported."""
