"""The save of a snapshot: scan, chunk, deduplicate, write and commit."""
