"""Scores, as NumPy functions."""
