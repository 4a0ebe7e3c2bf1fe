"""What each mode makes of the raw timings. A figure that is None leaves its reason in `gaps`, by its path."""
