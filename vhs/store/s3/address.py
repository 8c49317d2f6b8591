"""Where a repository is: its bucket, prefix and endpoint, in forms that are safe to print."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from xxhash import xxh3_64_hexdigest

from vhs.errors import UsageError

_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,254}")
_AWS_HOST = (
    r"https://(bucket\.vpce-[a-z0-9-]+\.)?s3(-fips|-accelerate|-external-1)?(\.dualstack)?"
    r"([.-](?P<region>[a-z]{2}(-gov)?-[a-z]+-[0-9]+|aws-global))?(\.vpce)?\.amazonaws\.com(?P<china>\.cn)?"
)


class Address(NamedTuple):
    bucket: str
    prefix: str  # Empty, or ends with a slash.

    @property
    def url(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}".rstrip("/")


def parse_address(url: str) -> Address:
    """Split an S3 URL. A malformed one is never quoted back, since the mistake may be a password in it."""
    scheme, _, rest = url.partition("://")
    bucket, _, prefix = rest.partition("/")
    if scheme.lower() != "s3" or not _BUCKET.fullmatch(bucket):
        raise UsageError(
            "an S3 repository is s3://bucket/prefix; "
            "the endpoint goes in AWS_ENDPOINT_URL, and keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )
    prefix = prefix.rstrip("/")
    # Servers and proxies disagree on whether such paths are normalised.
    if prefix and (not prefix.isprintable() or {"", ".", ".."} & set(prefix.split("/"))):
        raise UsageError("an S3 prefix cannot hold a control character, or a part that is empty, . or ..")
    return Address(bucket, prefix and prefix + "/")


class Endpoint(NamedTuple):
    name: str  # Scheme, host and port alone.
    route: str  # With a hash of the path, if there is one.


def parse_endpoint(url: str) -> Endpoint:
    """Keep what is safe of a URL, whose user, password, path and query may be secret; or raise ValueError."""
    parts = urlsplit(url)
    # A stray @ means a password with a slash in it, whose first half would pass for the host and port.
    has_stray_at = url.count("@") != parts.netloc.count("@")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or has_stray_at:
        raise ValueError("malformed endpoint")
    name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}"
    path = parts.path.strip("/")
    return Endpoint(name, f"{name}/{xxh3_64_hexdigest(path.encode())}" if path else name)


def endpoint_identity(url: str) -> str:
    """One spelling for all the URLs that reach the same buckets."""
    name, route = parse_endpoint(url)
    default_port = ":443" if name.startswith("https:") else ":80"
    identity = name.removesuffix(default_port).removesuffix(".") + route.removeprefix(name)
    aws = re.fullmatch(_AWS_HOST, identity)
    if not aws:
        return identity
    # A bucket's name is unique within each of AWS's partitions, whose regions all lead to it.
    if aws["china"]:
        return "https://s3.cn-north-1.amazonaws.com.cn"
    if "-gov-" in (aws["region"] or ""):
        return "https://s3.us-gov-west-1.amazonaws.com"
    return "https://s3.amazonaws.com"
