"""The overlayfs mount of a writable tree, and its layers."""
