"""The FUSE binding, which knows nothing of snapshots.

It speaks the kernel's protocol itself, so that no libfuse is needed and a server can take over a mount.
"""
