"""Photo files, colour and metadata. Private: the public names are in `metol`."""
