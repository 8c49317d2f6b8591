"""The encodings of all that vhs stores, with no I/O. spec/FORMAT.md is the definition."""
