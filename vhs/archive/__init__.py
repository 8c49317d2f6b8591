"""Bringing archives in and taking snapshots out: tar, container images and `.vhs` bundles."""
