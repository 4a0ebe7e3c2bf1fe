"""The backends that hand a model to another engine."""
