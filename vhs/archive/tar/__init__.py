"""A reader and a writer of tar.

Not `tarfile`: it takes a cut or damaged header for the end, rounds times to floats and cannot write holes.
"""
