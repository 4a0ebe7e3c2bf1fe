"""The backends that run in a browser."""
