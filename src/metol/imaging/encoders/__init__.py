"""One encoder an output format."""
