"""Writes a plan as LLVM modules, and joins them."""
