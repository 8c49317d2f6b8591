"""The space that snapshots take."""
