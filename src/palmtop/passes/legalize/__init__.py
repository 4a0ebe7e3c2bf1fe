"""Rewrites a graph with the ops that a backend has."""
