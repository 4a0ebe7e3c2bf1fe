"""The accuracy gate: how close a model's outputs are to its fp32 outputs, and whether that is close enough."""
