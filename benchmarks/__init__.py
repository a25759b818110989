"""Every published figure comes from one of these, run as `python -m benchmarks.NAME`."""
