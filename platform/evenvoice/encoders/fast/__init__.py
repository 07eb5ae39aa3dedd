"""Faster ways to run some models. Each is used only where it gives the values of the stock path."""
