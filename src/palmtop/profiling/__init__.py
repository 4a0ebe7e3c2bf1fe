"""Measure a model: its latency, memory and agreement with fp32.

Nothing is imported here, because the measured process loads this package and must stay small.
"""
