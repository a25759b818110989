"""The command line. Private: the public names are in `metol`."""
