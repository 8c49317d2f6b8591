"""Names, and the calls that list, set, fork and delete them."""
