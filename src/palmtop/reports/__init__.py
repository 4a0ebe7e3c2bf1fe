"""Render a record for the terminal or a file.

Each kind of record has a view (see `kinds`) that describes it as a `Document`. `terminal` and `page` lay any
document out, so that a figure is worded once for both.
"""
