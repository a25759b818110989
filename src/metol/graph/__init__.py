"""Checks, passes and analyses of graphs. Private: the public names are in `metol`."""
