"""LiteRT, which runs a .tflite file as it is."""
