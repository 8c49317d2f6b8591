"""Names: listing, setting, forking and deleting them."""
