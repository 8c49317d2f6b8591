"""The export of a snapshot as a container image."""
