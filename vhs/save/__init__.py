"""Saving: scan, chunk, deduplicate, write and commit."""
