"""Machine code for the host CPU. Private: the public names are in `metol`."""
