"""Models and settings on disk. Private: the public names are in `metol`."""
