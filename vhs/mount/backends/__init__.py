"""The ways to put a snapshot on a directory."""
