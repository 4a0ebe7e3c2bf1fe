"""What a backend needs in order to be linked into a C library."""
