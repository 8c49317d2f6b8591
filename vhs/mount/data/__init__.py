"""The data layer: one FUSE mount for a repository, with one file for each content that its trees have."""
