"""Colour spaces, and the way from a photo's own values to a model's and back."""

from metol.imaging.colour.conversion import ModelColours

__all__ = ["ModelColours"]
