"""The C kernels alone, on one thread: `python -m pytest benchmarks/kernels`. Each also checks its result."""
