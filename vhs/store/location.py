"""Repository locations: which kind of store one names, and the ways in which one is mistyped.

No message quotes more of a URL than its scheme, since the rest may hold a password.
"""

from __future__ import annotations

import os

from vhs.arguments.host_paths import host_path
from vhs.errors import UsageError
from vhs.runtime.messages import printable, warn
from vhs.store.protocol import Store

# Words that other tools put before a colon to name a store. Any other may begin a folder's name.
_SCHEMES = "s3 s3a s3n r2 minio gs gcs az azure b2 swift rclone rest sftp ssh http https file arn"
_INVISIBLE = "\ufeff\u200b"  # What editors and web pages add, and `isspace` does not count.


def _open_s3(url: str) -> Store:
    from vhs.store.s3 import S3Store

    return S3Store(url)


URL_STORES = {"s3": _open_s3}  # By scheme. Each imports its store, so that only its users load it.


def local_path(location: str) -> str | None:
    """Return the path that `location` names, or None for a store's URL. Raise `UsageError` if neither."""
    scheme, separator, _ = location.partition("://")
    if separator and "/" not in scheme:
        _check_url(location, scheme)
        return None
    path = host_path(location)
    if mistake := _mistake_in_path(path):
        if not _holds_something(path):
            raise UsageError(f"the repository's location {mistake}")
        warn(f"the repository is taken to be on this host, where it exists, but its location {mistake}")
    return path


def _check_url(url: str, scheme: str) -> None:
    # A prefix may end with a space, so only the lack of a repository there shows that to be a mistake.
    if mistake := _stray_characters(url.rstrip(" ") if "/" in url[len(scheme) + 3 :] else url):
        raise UsageError(f"the repository's location {mistake}")
    if scheme.lower() in URL_STORES:
        return
    advice = {
        "file": "give the path alone",
        "http": "give s3://bucket/prefix, and put the endpoint in AWS_ENDPOINT_URL",
    }.get(scheme.lower().removesuffix("s"), "give a path or s3://bucket/prefix")
    raise UsageError(f"{scheme + '://'!r} is not a kind of repository; {advice}")


def _mistake_in_path(path: str) -> str | None:
    """What suggests that a folder of this name was not meant, as a phrase that follows "the location"."""
    if mistake := _stray_characters(path):
        return f"{mistake}, or put ./ before and / after a path that is meant so"
    first = path.partition("/")[0]
    word, colon, rest = first.partition(":")
    if first.startswith("$") and first[1:].strip("{}").isidentifier():
        return f"starts with {printable(first)}, which no shell has expanded; put ./ before a folder so named"
    is_scheme = bool(colon) and (word.lower() in _SCHEMES.split() or (not rest and first != path))
    if is_scheme or path.lower().startswith(("s3//", "s3;/")):
        return (
            f"starts with '{printable(word + colon)}' like a URL, but is none; "
            "write s3://bucket/prefix, or put ./ before a folder so named"
        )
    return None


def _stray_characters(location: str) -> str | None:
    for side, character in (("starts", location[:1]), ("ends", location[-1:])):
        if character and (character.isspace() or character in _INVISIBLE):
            return f"{side} with white space ({character!a}); remove it"
    if len(location) > 1 and location[0] == location[-1] and location[0] in "'\"":
        return "is in quotes, which no shell has removed; remove them"
    return None


def _holds_something(path: str) -> bool:
    """Whether anything is there. An empty folder is not: a script may have run `mkdir -p` on the mistake."""
    try:
        return os.path.isfile(path) or bool(os.listdir(path))
    except PermissionError:
        return True
    except (OSError, ValueError):
        return False
