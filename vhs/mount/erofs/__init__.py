"""The lower layers of a tree as EROFS images, which hold its metadata and none of its data."""
