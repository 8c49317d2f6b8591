"""`edit`."""

from __future__ import annotations

import io
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, BinaryIO, Self, overload

from vhs.api.base import Ref, RepositoryBase
from vhs.api.leases import Token
from vhs.api.save import config_change, save_options
from vhs.arguments.checks import one_or_many
from vhs.arguments.durations import Duration
from vhs.errors import UsageError
from vhs.format.frames import DEFAULT_LEVEL
from vhs.format.paths import AnyPath, InnerPath, path_of
from vhs.results import SavedSnapshot, Snapshot
from vhs.runtime.job import OnProgress
from vhs.runtime.messages import printable

if TYPE_CHECKING:
    from vhs.format.snapshot_config import ConfigChange
    from vhs.history.edit.steps import Step


def nothing_to_edit() -> UsageError:
    return UsageError(
        "give at least one of --put, --mkdir, --remove, --graft, --env, --unset-env and --config"
    )


class Editor:
    """The steps of one edit, which are taken in order and saved when its `with` block ends without an error.

    It is for one thread.
    """

    def __init__(self, commit: Callable[[list[Step], ConfigChange | None], SavedSnapshot]) -> None:
        """Not public: use `Repository.edit`."""
        self._commit = commit
        self._steps: list[Step] = []
        self._change: ConfigChange | None = None
        self._files: ExitStack | None = None  # Set while the block runs.
        self._saved: SavedSnapshot | None = None

    def __enter__(self) -> Self:
        if self._files or self._saved:
            raise UsageError("an edit is used only once; call `edit` again")
        self._steps, self._change, self._files = [], None, ExitStack()
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        with self._open_files():
            self._files = None
            if kind is None:
                self._saved = self._commit(self._steps, self._change)

    @property
    def saved(self) -> SavedSnapshot:
        """The new snapshot."""
        if self._saved is None:
            raise UsageError("an edit is saved only when its `with` block has ended")
        return self._saved

    def put(self, path: InnerPath, file: AnyPath | BinaryIO) -> None:
        """Give a path the bytes of a file on this host. One that is open must stay so until the end."""
        from vhs.history.edit.new_files import open_new_file
        from vhs.history.edit.steps import Put, file_key

        self._add(Put(file_key(path), open_new_file(file, self._open_files())))

    def write(self, path: InnerPath, data: bytes | str) -> None:
        """Give a path some bytes, or text as UTF-8."""
        given = data.encode(errors="surrogateescape") if isinstance(data, str) else memoryview(data)
        self.put(path, io.BytesIO(given))

    def mkdir(self, path: InnerPath) -> None:
        """Make a directory, and those above it, unless they are there."""
        from vhs.history.edit.steps import Mkdir, checked_key

        self._add(Mkdir(checked_key(path)))

    def remove(self, path: InnerPath) -> None:
        """Remove a path, and all under it."""
        from vhs.history.edit.steps import Remove, checked_key

        self._add(Remove(checked_key(path)))

    def graft(self, path: InnerPath, source: Ref) -> None:
        """Replace whatever is at a path with a snapshot or, given as `REF:PATH`, with a part of one."""
        from vhs.history.edit.steps import Graft, checked_key, readings_of

        self._add(
            Graft(checked_key(path), readings_of(source.id if isinstance(source, Snapshot) else source))
        )

    def configure(
        self,
        config: Mapping[str, Any] | None = None,
        *,
        env: Mapping[str, str] | None = None,
        unset_env: str | Iterable[str] | None = None,
    ) -> None:
        """Change the config, as `pack` does."""
        self._open_files()
        if change := config_change(config, env, unset_env):
            self._change = change.replace(
                patches=(self._change.patches if self._change else ()) + change.patches
            )

    def _add(self, step: Step) -> None:
        self._open_files()
        self._steps.append(step)

    def _open_files(self) -> ExitStack:
        if self._files is None:
            raise UsageError("an edit takes steps only inside its `with` block")
        return self._files


class EditMethods(RepositoryBase):
    @overload
    def edit(
        self,
        ref: Ref | None = None,
        *,
        name: str | None = None,
        tags: Mapping[str, str] | None = None,
        expires: Duration | None = None,
        if_current: Ref | None = None,
        lease: Token | None = None,
        level: int = DEFAULT_LEVEL,
        progress: OnProgress = None,
        cancel: threading.Event | None = None,
    ) -> Editor: ...

    @overload
    def edit(
        self,
        ref: Ref | None = None,
        *,
        put: Mapping[str, AnyPath | BinaryIO] | None = None,
        mkdir: InnerPath | Iterable[InnerPath] | None = None,
        remove: InnerPath | Iterable[InnerPath] | None = None,
        graft: Mapping[str, Ref] | None = None,
        env: Mapping[str, str] | None = None,
        unset_env: str | Iterable[str] | None = None,
        config: Mapping[str, Any] | None = None,
        name: str | None = None,
        tags: Mapping[str, str] | None = None,
        expires: Duration | None = None,
        if_current: Ref | None = None,
        lease: Token | None = None,
        level: int = DEFAULT_LEVEL,
        progress: OnProgress = None,
        cancel: threading.Event | None = None,
    ) -> SavedSnapshot: ...

    def edit(
        self,
        ref: Ref | None = None,
        *,
        put: Mapping[str, AnyPath | BinaryIO] | None = None,
        mkdir: InnerPath | Iterable[InnerPath] | None = None,
        remove: InnerPath | Iterable[InnerPath] | None = None,
        graft: Mapping[str, Ref] | None = None,
        env: Mapping[str, str] | None = None,
        unset_env: str | Iterable[str] | None = None,
        config: Mapping[str, Any] | None = None,
        name: str | None = None,
        tags: Mapping[str, str] | None = None,
        expires: Duration | None = None,
        if_current: Ref | None = None,
        lease: Token | None = None,
        level: int = DEFAULT_LEVEL,
        progress: OnProgress = None,
        cancel: threading.Event | None = None,
    ) -> SavedSnapshot | Editor:
        """Save a child of a snapshot with some paths or its config changed, with no restore and no mount.

        Without `ref`, it starts from the snapshot that `name` is at, or else from an empty tree. `put` maps
        paths in the snapshot to the files that have their bytes, and `graft` to `REF` or `REF:PATH`. The
        order is `remove`, `graft`, `mkdir`, `put`. The name moves as it does in `pack`.

        In Python, a call with no change gives an `Editor`, for a `with` block.
        """
        from vhs.history.edit.edit import Edit
        from vhs.save.save import save

        options = save_options(name, ref, None, tags, expires, if_current, lease, level)

        def commit(steps: list[Step], change: ConfigChange | None) -> SavedSnapshot:
            with self._call(progress, cancel) as call:
                return save(call, options.replace(config_change=change), Edit(steps=steps))

        editor, changes = Editor(commit), (put, mkdir, remove, graft, env, unset_env, config)
        if all(change is None for change in changes):
            return editor
        if config is None and not any(map(one_or_many, changes)):
            raise nothing_to_edit()
        with editor:
            editor.configure(config, env=env, unset_env=unset_env)
            _add_in_order(editor, one_or_many(remove), graft or {}, one_or_many(mkdir), put or {})
        return editor.saved


def _add_in_order(
    editor: Editor,
    remove: list[AnyPath],
    graft: Mapping[str, Ref],
    mkdir: list[AnyPath],
    put: Mapping[str, AnyPath | BinaryIO],
) -> None:
    """Add steps such that the order in which paths were given does not matter."""
    from vhs.history.edit.steps import checked_key

    given: set[bytes] = set()
    for key in map(checked_key, [*graft, *put]):
        if key in given:
            raise UsageError(f"{printable(path_of(key))} is given twice")
        given.add(key)
    for _, path in sorted({checked_key(path): path for path in remove}.items(), reverse=True):
        editor.remove(path)
    for path in sorted(graft, key=checked_key):
        editor.graft(path, graft[path])
    for path in mkdir:
        editor.mkdir(path)
    for path in sorted(put, key=checked_key):
        editor.put(path, put[path])
