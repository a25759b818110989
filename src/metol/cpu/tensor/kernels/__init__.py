"""The kernels for whole tensors."""
