"""Reaches the places where a model runs (a fresh process, a phone, a board, a browser) and reads their sensors."""
