"""Numba kernels. Frames are models × rows × 16 or 48, so a frame's hidden units are one set of lanes."""
