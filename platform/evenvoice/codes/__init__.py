"""Ordered codes and their baselines."""
