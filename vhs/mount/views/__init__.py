"""A snapshot as a file system."""
