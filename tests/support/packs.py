"""Looking at what a repository stores, beneath its snapshots."""

from vhs.context import Call
from vhs.format import layout
from vhs.packs.fetcher import Fetcher, read_index


def objects(repo, prefix=""):
    return {item.key: item for item in repo._store.list(prefix)}


def pack_bytes(repo):
    return sum(item.size for item in objects(repo, layout.PACKS).values())


def decoded_bytes(repo):
    """Every frame of every pack, used or not, decrypted and decompressed."""
    context = repo._repo
    packs = map(layout.pack_of, objects(repo, layout.PACKS))
    frames = [indexed.frame for pack in packs for indexed in read_index(context, pack)]
    return b"".join(Fetcher(Call(context), cached=False).load(frames).values())
