"""A graph seen as layers on images, whatever ONNX nodes spell them. Kernels and receptive fields start here."""
