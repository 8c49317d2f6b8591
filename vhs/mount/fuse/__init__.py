"""The FUSE binding, which knows nothing of snapshots.

It speaks the kernel's protocol itself, so that a host needs no libfuse and a daemon starts at once.
"""
