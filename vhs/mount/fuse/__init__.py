"""The FUSE binding, which knows nothing of snapshots."""
