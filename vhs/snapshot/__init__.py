"""A stored snapshot as its readers see it: entries and files."""
