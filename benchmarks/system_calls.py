"""Call the C library, where `os` has no function."""

import ctypes
import os

from benchmarks.errors import BenchmarkError

_LIBRARY = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: object) -> int:
    result: int = getattr(_LIBRARY, function)(*arguments)
    if result < 0:
        raise BenchmarkError(f"{function} failed: {os.strerror(ctypes.get_errno())}")
    return result
