"""One decoder a format. Each takes a `Source` and returns a `Stored` picture."""
