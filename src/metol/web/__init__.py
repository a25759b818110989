"""The local page. Private: the public names are in `metol`."""
