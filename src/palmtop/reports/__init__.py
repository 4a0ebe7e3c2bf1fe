"""Renders a record for the terminal or for a file.

Each kind of record has a view (see `kinds`) that turns it into a `Document`. `terminal` and `page` can each lay out any
document, so a figure's wording is written once for both.
"""
