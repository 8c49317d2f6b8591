"""The patterns of `--exclude` and `--keep`, which people often write as paths."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress

from vhs.arguments.checks import one_or_many
from vhs.arguments.host_paths import explaining_input, names_below
from vhs.errors import UsageError, wrong_value
from vhs.runtime.messages import note, printable, warn

Tops = Mapping[str, str]  # The host path of each part, by name. A tree that has no parts is the part "".

_MAX_BYTES = 1 << 20
_DOTTED = ("./", "../")


def join_patterns(patterns: str | Iterable[str] | None, tops: Tops) -> bytes:
    """Join patterns as the lines of an ignore file at the top of a tree, in plain gitignore syntax."""
    given = [os.fsdecode(pattern) for pattern in one_or_many(patterns)]
    for pattern in given:
        if "\n" in pattern or "\0" in pattern:
            raise wrong_value(pattern, f"the pattern {pattern!r} holds a line break or a NUL; use ? instead")
    if len(os.fsencode("\n".join(given))) > _MAX_BYTES:
        raise UsageError("the patterns are longer than 1 MiB")
    return os.fsencode("\n".join(_line(pattern, tops) for pattern in given))


def _line(pattern: str, tops: Tops) -> str:
    negation, body = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
    if "/" in body.rstrip("/"):
        body = _anchored(body, tops) + ("/" if body.endswith(("/", "/.")) else "")
    elif body.rstrip("/") in (".", ".."):
        _warn_of_no_match(body)
    elif body.endswith("//"):
        body = body.rstrip("/") + "/"
    line = negation + body
    return "\\" + line if line.startswith("#") else line  # An argument is never a comment.


def _anchored(pattern: str, tops: Tops) -> str:
    """Read a pattern from the top of the tree, as gitignore does, or as a path on the host."""
    clean = os.path.normpath(pattern).lstrip("/")
    from_top = None if clean.partition("/")[0] in ("", ".", "..") else clean
    prefix, from_host = _enter_tree(pattern, tops)
    if from_host and from_host != from_top and _means_host_path(pattern, from_top, from_host, prefix, tops):
        line = "/" + _literal_if_present(from_host, tops)
        note(f"took '{printable(pattern)}' as a path on this host, which is the pattern {printable(line)}")
        return line
    if from_top is None:
        _warn_of_no_match(pattern)
        return pattern.rstrip("/")
    if prefix and not from_host and not _matches(from_top, tops):  # It is the tree's own path.
        _warn_of_no_match(pattern)
    if pattern.startswith(_DOTTED):
        return "/" + _literal_if_present(from_top, tops)
    return "/" + from_top if pattern.startswith("/") or "/" not in from_top else from_top


def _enter_tree(pattern: str, tops: Tops) -> tuple[str, str | None]:
    """Split a host path where it enters the tree: what leads there, and the rest as a pattern in the tree."""
    path = os.path.expanduser(pattern)
    if path.startswith(_DOTTED):
        with suppress(FileNotFoundError):  # The working directory has been deleted.
            path = os.path.join(escape(os.getcwd()), path)
    names = os.path.normpath(path).split("/")
    for name, top in tops.items():
        with explaining_input("match", pattern):
            below = names_below(top, _unescape(path))
        if below is not None:
            count = len(names) - len(below)
            inside = "/".join(filter(None, [escape(name), *names[count:]]))
            return "/".join(names[:count]).lstrip("/"), inside or None
    return "", None


def _means_host_path(pattern: str, from_top: str | None, from_host: str, prefix: str, tops: Tops) -> bool:
    """Choose between two readings of a pattern by what the tree holds."""
    if from_top is None:
        return True
    shown, by_top, by_host = printable(pattern), printable("/" + from_top), printable("/" + from_host)
    if _matches(from_top, tops):
        if pattern.startswith(_DOTTED) and _matches(from_host, tops):  # Which is not gitignore's syntax.
            raise UsageError(
                f"the pattern '{shown}' could mean two things; "
                f"write {by_top} or {by_host}, which count from the top of the tree"
            )
        return False
    # A stock pattern such as build/* must not empty a tree that happens to be called build.
    is_stock = not pattern.startswith(("/", "~")) and not from_host.strip("*/")
    if pattern.startswith(_DOTTED) or not (is_stock or os.path.lexists(_on_host(prefix, tops))):
        return True
    # As with /app/cache for a tree /app that has its own app: gitignore's reading may match another day.
    if _matches(from_host, tops):
        warn(f"the pattern '{shown}' counts from the top of the tree, and matches nothing; try {by_host}")
    return False


def _on_host(path: str, tops: Tops) -> str:
    """Where a path in the tree is, or "" if it is in no part."""
    name, _, rest = ("", "", path) if "" in tops else path.partition("/")
    return os.path.normpath(os.path.join(os.path.realpath(tops[name]), rest)) if name in tops else ""


def _matches(pattern: str, tops: Tops) -> bool:
    """Whether the tree holds something that an anchored pattern names, as a shell would find it."""
    import glob

    if os.path.lexists(_on_host(_unescape(pattern), tops)):
        return True
    name, _, rest = ("", "", pattern) if "" in tops else pattern.partition("/")
    return name in tops and any(glob.iglob(rest, root_dir=tops[name], include_hidden=True))


def _literal_if_present(pattern: str, tops: Tops) -> str:
    """Escape a path that exists: `./pages/[id].tsx` means that file, and is no set of characters."""
    if "[" in pattern and not set("*?\\") & set(pattern) and os.path.lexists(_on_host(pattern, tops)):
        return escape(pattern)
    return pattern


def escape(path: str) -> str:
    """The pattern that matches a path letter for letter. `glob.escape` leaves backslashes as they are."""
    return "".join("\\" + character if character in "\\*?[" else character for character in path)


def _unescape(pattern: str) -> str:
    return "\\".join(piece.replace("\\", "") for piece in pattern.split("\\\\"))


def _warn_of_no_match(pattern: str) -> None:
    warn(f"the pattern '{printable(pattern)}' matches nothing, since it names no path inside the tree")
