"""Quality and speed. Run each with `python -m benchmarks.NAME`."""
