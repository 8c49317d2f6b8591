"""The making of a folder that may exist."""

import os
import stat


def make_folders(path: str | bytes, mode: int = 0o777) -> None:
    """Do as `os.makedirs` does with `exist_ok`, which takes a folder that cannot be examined for a file."""
    try:
        os.makedirs(path, mode)
    except FileExistsError:
        if not stat.S_ISDIR(os.stat(path).st_mode):
            raise
