"""Sessions and the delegates that run them. Private: the public names are in `metol`."""
