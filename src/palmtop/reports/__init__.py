"""Render a report for the terminal or a file."""
