"""What the backends that have a native runtime share: the parts of a C library, its platforms, and writing C."""
