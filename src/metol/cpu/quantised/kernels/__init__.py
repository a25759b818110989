"""Kernels that compute one tile of a layer: a few pixels of some channels."""
