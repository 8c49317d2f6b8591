"""Files that lie only in memory, and have no path."""

import os


def memory_file(name: str) -> int:
    if hasattr(os, "memfd_create"):  # conda-forge's Python, built for an old libc, lacks it.
        return os.memfd_create(name)
    import ctypes

    file: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), 1)  # MFD_CLOEXEC
    if file < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return file
