"""Runs programs of whole tensors at fixed shapes: classifiers, detectors and transformers.

Kernels find every row through a table of addresses, so transposing, slicing, padding and gathering only change tables.
"""
