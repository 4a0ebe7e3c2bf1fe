"""Turns a compiled model into the files that an app ships: a C library, a package for a platform, or a web module."""
