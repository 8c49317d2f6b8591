"""A program that keeps a file system frozen for another process, and thaws it however that one ends.

It is run by path, without vhs on its import path, so that it starts at once. Its arguments are the
descriptors to use. It answers with one byte, the errno of the freeze, and thaws when its input is readable
or its client is gone.
"""

import fcntl
import os
import select
import signal
import sys

FIFREEZE, FITHAW = 0xC0045877, 0xC0045878


def keep_frozen(directory: int, *client: int) -> None:
    # A service manager that stops the client signals this process too, and it must outlive the client.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        fcntl.ioctl(directory, FIFREEZE)
    except OSError as error:
        os.write(1, bytes([error.errno or 255]))
        return
    try:
        os.write(1, b"\0")
        waiting = select.poll()
        for descriptor in (0, *client):
            waiting.register(descriptor, select.POLLIN)
        waiting.poll()
    finally:
        fcntl.ioctl(directory, FITHAW)


if __name__ == "__main__":
    keep_frozen(*map(int, sys.argv[1:]))
