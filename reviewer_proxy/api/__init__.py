"""The Python API: what `Engine` and `Client` have in common, and `Client` itself."""
