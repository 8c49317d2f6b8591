"""Counting what a call reads from a local repository's packs."""

from contextlib import contextmanager
from unittest import mock

import vhs
from vhs.store.local import LocalStore


@contextmanager
def cold(repo):
    """Give the repository with nothing in memory, and a list that gets the length of each read."""
    lengths, read_range = [], LocalStore.read_range

    def noting(store, key, start, length):
        lengths.append(length)
        return read_range(store, key, start, length)

    with mock.patch.object(LocalStore, "read_range", noting), vhs.Repository.open(repo.location) as opened:
        yield opened, lengths


@contextmanager
def decoded_leaves():
    """Give a list that gets an item for each leaf that is decoded."""
    from vhs.manifest import pages

    with mock.patch.object(pages, "_decode_leaf", wraps=pages._decode_leaf) as decode:
        yield decode.call_args_list
