"""Mounts: snapshots served through FUSE, the writable layers over them, and the saves of those."""
