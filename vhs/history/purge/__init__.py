"""`purge`: the removal of paths from all history."""
