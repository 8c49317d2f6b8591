"""`merge` and `rebase`: three-way merges of snapshots."""
