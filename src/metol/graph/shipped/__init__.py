"""The custom operators that the default registry starts with."""
