"""The delegates that we ship. Private: the public names are in `metol`."""
