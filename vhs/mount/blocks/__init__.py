"""The blocks that have been written to a mounted image."""
