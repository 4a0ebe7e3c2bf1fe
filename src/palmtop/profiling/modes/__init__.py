"""Turns the raw timings into each mode's part of the report.

A function that leaves a figure as None puts the reason in `gaps`, under the figure's dotted path in the report.
"""
