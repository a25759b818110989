"""Denoising, upscaling and masking. Private: the public names are in `metol`."""
