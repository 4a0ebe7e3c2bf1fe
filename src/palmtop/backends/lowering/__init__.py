"""What the backends that lay out tensors and pack weights themselves have in common. It generates no code."""
