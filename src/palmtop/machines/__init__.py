"""Where a model runs, and what can be sensed there."""
