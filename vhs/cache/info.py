"""How full the host cache is."""

from collections import Counter

from vhs.cache.folder import CacheFolder
from vhs.results import CacheInfo


def cache_info(cache: CacheFolder) -> CacheInfo:
    sizes: Counter[str] = Counter()
    files = 0
    for _, size, name in cache.files():
        sizes["frames" if name.split("/")[1:2] == ["frames"] else "other"] += size
        files += 1
    return CacheInfo(
        location=cache.location,
        limit=cache.limit,
        size=sizes.total(),
        bytes_in_frames=sizes["frames"],
        files=files,
    )
