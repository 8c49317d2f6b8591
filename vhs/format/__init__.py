"""Bytes to values and back, with no I/O. spec/FORMAT.md is the definition."""
