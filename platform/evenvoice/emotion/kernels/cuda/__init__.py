"""Triton kernels, with the names and arguments of those in `cpu`."""
