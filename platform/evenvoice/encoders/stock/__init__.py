"""Runs any model through its own library, a clip at a time."""
