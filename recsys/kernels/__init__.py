"""Numba kernels that several modules share. They take plain arrays, and know nothing of events or members."""
