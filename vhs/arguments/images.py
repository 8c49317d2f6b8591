"""Where a container image is, as skopeo spells that: `docker://`, `oci:` and `oci-archive:`."""

import re
from typing import Annotated, NamedTuple, TypeAlias

from vhs.arguments.host_paths import host_path
from vhs.errors import wrong_value
from vhs.runtime.messages import printable, warn

ImageAddress: TypeAlias = Annotated[
    str, "An image: docker://HOST/NAME[:TAG], oci:/DIRECTORY[:TAG] or oci-archive:/FILE[:TAG]."
]

DOCKER_HUB = "docker.io"
DEFAULT_TAG = "latest"

_OTHER_TRANSPORTS = ("docker-archive", "docker-daemon", "containers-storage")
_MAX_LENGTH = 512
_HOST = r"([\w-]{1,63}(\.[\w-]{1,63})*|\[[0-9a-f:]+\])(:(?P<port>\d{1,5}))?"
_COMPONENT = r"[a-z0-9]+((\.|_|__|-+)[a-z0-9]+)*"
_TAG = r"\w[\w.-]{0,127}"
DIGEST = r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}"


class Reference(NamedTuple):
    """An image in a registry. A digest counts before a tag."""

    host: str
    name: str
    tag: str = DEFAULT_TAG
    digest: str | None = None

    def __str__(self) -> str:
        return f"docker://{self.host}/{self.name}{f'@{self.digest}' if self.digest else f':{self.tag}'}"


class LayoutPath(NamedTuple):
    path: str
    tag: str | None
    is_archive: bool


def image_address(given: object) -> Reference | LayoutPath | None:
    """Parse text that starts like an image's address. Anything else is a path or a file."""
    if not isinstance(given, str):
        return None
    transport, colon, rest = given.strip().partition(":")
    if transport.lower() == "docker" and rest.startswith("//"):
        return parse_reference(given, rest[2:])
    if colon and transport in _OTHER_TRANSPORTS:
        warn(f"'{printable(given)}' is taken as a file; for an image, write docker://, oci: or oci-archive:")
    if not colon or transport not in ("oci", "oci-archive"):
        return None
    path, colon, tag = rest.partition(":")
    if path == "-" or path.startswith("//"):
        raise wrong_value(given, f"{transport}: takes a path on this host; a registry is at docker://")
    if (
        not path
        or "\0" in path
        or (colon and not re.fullmatch(r"[^\W_]([\w.:@+/-]{0,253}[^\W_])?", tag, re.ASCII))
    ):
        raise wrong_value(given, f"'{printable(given)}' is not {transport}:PATH[:TAG]; the path has no colon")
    return LayoutPath(host_path(path), tag or None, transport == "oci-archive")


def parse_reference(given: str, text: str) -> Reference:
    """Parse `HOST/NAME[:TAG][@DIGEST]`. No error quotes it, since it may have a password."""

    def require(pattern: str, part: str, problem: str) -> re.Match[str]:
        if len(part) > _MAX_LENGTH or not (found := re.fullmatch(pattern, part, re.ASCII)):
            raise wrong_value(given, f"an image is docker://HOST/NAME[:TAG|@DIGEST], and {problem}")
        return found

    require(r"(?s).*", text, f"has up to {_MAX_LENGTH} characters")
    require(r"(?s)(?!.*://).*", text, "has no http:// or https://; for the first, give --plain-http")
    require(r"(?s)(?!.*@.*/).*", text, "has no password; use `docker login`")
    text, at, digest = text.rstrip("/").partition("@")
    host, slash, rest = text.partition("/")
    if not (slash and (host == "localhost" or "." in host or ":" in host)):
        require(r"(?s)(?!localhost(:|$)|[^:]*\.[^:]*:\d+$).*", text, "this one has only a host")
        host, rest = DOCKER_HUB, text
    name, colon, tag = rest.partition(":")
    if (
        not 0
        < int(require(_HOST, host := host.lower(), "this one's host is malformed")["port"] or 1)
        < 1 << 16
    ):
        require("", host, "this one's port is out of range")
    require(f"{_COMPONENT}(/{_COMPONENT})*", name, "its name has only lower-case letters, digits and ._-/")
    if colon:
        require(_TAG, tag, "its tag has up to 128 letters, digits and ._-")
    if at:
        require(DIGEST, digest, "its digest is sha256: and all 64 hexadecimal digits")
    if host in (DOCKER_HUB, f"index.{DOCKER_HUB}"):
        host, name = DOCKER_HUB, name if "/" in name else f"library/{name}"
    return Reference(host, name, tag or DEFAULT_TAG, digest or None)
