"""Snapshots served through FUSE, writable layers over them, and saving what was written to those."""
