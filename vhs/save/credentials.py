"""The well-known credential files that a save brings in, told by their paths alone."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress

from vhs import _core
from vhs.errors import DamagedError
from vhs.format.paths import key_of, own_range, path_of
from vhs.manifest.cursor import Cursor
from vhs.runtime.messages import some_of, warn

# Each matches at any depth, and docs/secrets.md lists them. A name that often holds no secret, such as
# `.npmrc` or `*.pem`, does not belong here: it would teach people to ignore the warning.
CREDENTIAL_FILES = (
    ".env",
    ".env.local",
    ".env.production",
    ".git-credentials",
    ".netrc",
    ".pgpass",
    ".pypirc",
    ".vault-token",
    ".aws/credentials",
    ".cargo/credentials.toml",
    ".docker/config.json",
    ".kube/config",
    ".ssh/id_dsa",
    ".ssh/id_ecdsa",
    ".ssh/id_ed25519",
    ".ssh/id_rsa",
    ".config/gcloud/application_default_credentials.json",
    ".config/gcloud/credentials.db",
    ".config/gh/hosts.yml",
    ".cache/huggingface/token",
)

_ENDINGS = [key_of(path.encode().split(b"/")) for path in CREDENTIAL_FILES]


def new_credentials(edits: _core.Table, earlier: Iterable[Cursor]) -> tuple[str, ...]:
    """List the credential files in `edits` that no `earlier` manifest has with the same path and bytes."""
    found = dict(_credential_files(edits))
    for cursor in earlier if found else ():
        with suppress(DamagedError):  # In doubt, warn.
            for key, content in _credential_files(cursor.select(map(own_range, found))):
                if found[key] == content:
                    del found[key]
    return tuple(sorted(map(path_of, found)))


def _credential_files(table: _core.Table) -> Iterator[tuple[bytes, list[object]]]:
    for index in table.files_ending_with(_ENDINGS):
        yield table.key(index), [extent[:5] for extent in table.extents(index)]  # Less the placement.


def warn_of_credentials(paths: tuple[str, ...]) -> None:
    if paths:
        warn(
            f"saved what may be credentials: {some_of(paths)}; to keep them out, save with --exclude, "
            "and run `vhs purge` and `vhs gc --thorough`"
        )
