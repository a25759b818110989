"""Fuzzers for all that Metol parses itself. Each has `seeds(folder)` and `check(content, folder)`."""
