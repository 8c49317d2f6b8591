"""The overlayfs upper layer of a writable tree."""
