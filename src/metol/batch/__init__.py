"""Many files in one job. Private: the public names are in `metol`."""
