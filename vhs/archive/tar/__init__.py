"""Reading and writing tar.

The standard `tarfile` will not do: it takes a cut archive or a damaged header for the end, keeps every
member in memory, rounds times through floats and cannot write holes.
"""
