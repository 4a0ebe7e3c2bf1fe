"""Runs generated code in this process."""
