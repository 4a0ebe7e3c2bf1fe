"""`palmtop export`. It lies above `exporting` because it needs real inputs and the gate."""
