"""The delegate that runs quantised networks on our own 8-bit kernels."""
