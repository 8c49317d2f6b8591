"""The import and export of archives: tar, container images and `.vhs` bundles."""
