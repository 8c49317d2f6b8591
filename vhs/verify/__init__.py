"""The check that snapshots can be restored."""
