"""Model files into graphs. Private: the public names are in `metol`."""
