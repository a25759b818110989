"""One decoder a format. Each takes a `SourceFile` and returns a `Stored` picture."""
