"""The backends that hand a model to a third-party engine, so that palmtop can profile it and compare with it."""
