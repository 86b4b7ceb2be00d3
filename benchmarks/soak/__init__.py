"""A bad night for one host: `python -m benchmarks.soak`. It needs Linux, for /proc."""
