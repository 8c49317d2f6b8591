"""The save of a mount of images, as patches, with any parts that are given beside it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress

from vhs.catalog.refs import Located
from vhs.errors import SourceChangedError
from vhs.format.paths import key_of
from vhs.format.records import Record
from vhs.mount.blocks.held_blocks import fingerprint, flush, ranges_in
from vhs.mount.blocks.images import opened
from vhs.mount.blocks.written_blocks import SAVED, UNSAVED, WRITTEN, WrittenBlocks
from vhs.mount.save import MountSave, refuse_parts_beside
from vhs.results import SavedSnapshot
from vhs.runtime.messages import printable
from vhs.save.attempt import Attempt
from vhs.save.producer import Producer
from vhs.save.sources.mappings import Mapper
from vhs.save.sources.origins import Sources, open_sources
from vhs.save.sources.patches import Patch, Patches, pack_ranges, sparse_diffs, unpack_ranges
from vhs.save.sources.stage import copy_ranges, staged
from vhs.snapshot.images import MAX_IMAGES, images_in

_FIRST_NODE = 2


def save_images(saving: MountSave) -> SavedSnapshot:
    with ExitStack() as stack:
        return _ImageSave(saving, stack).run()


class _ImageSave:
    """Until its parts have been staged, a guest may be waiting, so nothing is asked of the store."""

    def __init__(self, saving: MountSave, stack: ExitStack) -> None:
        self._saving, self._stack = saving, stack
        state, record = saving.state, saving.record
        with os.scandir(os.fsencode(state.directory)) as entries:
            names = sorted(entry.name if entry.is_file(follow_symlinks=False) else b"" for entry in entries)
        if not 0 < len(names) <= MAX_IMAGES or not all(names):
            raise refuse_parts_beside(state.directory)
        self._shown = self._open({name: os.fsencode(f"{state.directory}/") + name for name in names})
        self._beside = self._others()
        replaced = set(self._beside.paths if self._beside else ())
        self._own = [name for name in names if name not in replaced]
        self._overridden = replaced | saving.beside.parts.mapped_by.keys()
        saving.beside.parts.check_mapped({*names, *replaced})
        written = {
            names[number - _FIRST_NODE]: (number, image)
            for number, image in stack.enter_context(opened(state, record)).items()
        }
        self._numbers = {name: number for name, (number, _) in written.items()}
        # What was written to an image that another part replaces stays unsaved.
        self._written = {name: image for name, (_, image) in written.items() if name not in replaced}
        self._in_last_save: dict[bytes, list[tuple[int, int]]] = {}  # Of the images that are to lie on that.

    def _open(self, paths: Mapping[bytes, bytes]) -> Sources:
        return self._stack.enter_context(
            open_sources(None, {os.fsdecode(name): path for name, path in paths.items()})
        )

    def _others(self) -> Sources | None:
        """Give the parts beside the mount, less those that only name one of its own."""
        if not (beside := self._saving.beside.sources):
            return None
        own = {name: os.fstat(file) for name, file, _ in self._shown.origins}
        origins = [
            (name, file, trust)
            for name, file, trust in beside.origins
            if os.fsdecode(name) in self._saving.beside.parts.sparse_diffs
            or not (name in own and os.path.samestat(own[name], os.fstat(file)))
        ]
        return beside.replace(origins=origins, paths={name: beside.paths[name] for name, _, _ in origins})

    def run(self) -> SavedSnapshot:
        saving, shown = self._saving, self._shown
        if not saving.scan.sources.file_name:  # Or the caller has already.
            shown.with_parts(self._beside).warn_if_mounted(saving.frozen_device)
        self._held = held = {name: flush(file) for name, file, _ in shown.origins if name in self._written}
        stored = {
            name: os.fsencode(f"{saving.state.image(self._numbers[name])}.data")
            for name in held
            if not held[name]
        }
        sources = shown.with_parts(self._open(stored) if stored else None).with_parts(self._beside)
        patches = {name: self._patch(name) for name in self._own}
        patches |= sparse_diffs(sources, saving.beside.parts.sparse_diffs)
        parts = Patches(scan=saving.scan.replace(sources=sources), patches=patches)
        if saving.beside.spare and self._beside:
            parts = saving.beside.spare(saving.call, parts)
        paths = shown.with_parts(self._beside).paths
        mappers = {name: Mapper(pid, paths[name]) for name, pid in saving.beside.parts.mapped_by.items()}
        self._unstaged = {name: file for name, file, _ in sources.origins}
        saving.options, self._parts = self._stack.enter_context(
            staged(saving.call, saving.options, parts, mappers)
        )
        self._files = {file.key: file for file in saving.reader().read(images_in).values()}
        if not self._files:
            raise refuse_parts_beside(saving.state.directory)
        overridden = sorted(map(os.fsdecode, self._overridden))
        if overridden and not saving.record.overridden:
            # Or after a crash, the name's snapshot could pass for what the mount shows.
            with suppress(OSError):
                saving.state.write(saving.record.replace(overridden=overridden))
        saved = saving.run(self._choose)
        saving.count_as_saved(
            saved,
            [image.finish_save for image in self._written.values()],
            clean=fingerprint(held.values()),
            overridden=overridden or None,
        )
        return saved

    def _patch(self, name: bytes) -> Patch:
        """Begin the save of one of the mount's own images. What it lies on is chosen in each attempt."""
        if not (image := self._written.get(name)):
            return Patch(ranges=b"")
        with suppress(OSError):  # The blocks that it does not reach stay dirty.
            image.begin_save()
        if self._follows_last_save(name):
            self._in_last_save[name] = list(image.ranges(SAVED))
        ranges = image.ranges(UNSAVED if name in self._in_last_save else WRITTEN)
        metadata = image.describe(Record(b"", 0))
        return Patch(
            ranges=pack_ranges([*ranges, *ranges_in(self._held[name])]), metadata=metadata, resizes=True
        )

    def _follows_last_save(self, name: bytes) -> bool:
        record = self._saving.record
        # A power failure may have kept a block and lost its state, or the other way round.
        is_known = record.saved and not (self._saving.scan.rehash or record.recovered)
        return (
            bool(is_known)
            and name not in self._overridden
            and os.fsdecode(name) not in (record.overridden or ())
        )

    def _choose(self, attempt: Attempt) -> Producer:
        saving, patches = self._saving, dict(self._parts.patches)
        mounted, earlier = saving.mounted(attempt), saving.last_saved(attempt) if self._in_last_save else None
        if not (earlier and attempt.reuse.admit(earlier)):
            earlier = None
        for name in self._own:
            # What is read in place may have been written to while the store was being asked.
            patch = self._patch(name) if self._source_of(name) == self._unstaged[name] else patches[name]
            patches[name] = self._laid(name, patch, mounted, earlier)
        return self._parts.replace(patches=patches, top=mounted)

    def _source_of(self, name: bytes) -> int:
        return next(file for each, file, _ in self._parts.scan.sources.origins if each == name)

    def _laid(self, name: bytes, patch: Patch, mounted: Located, earlier: Located | None) -> Patch:
        file = self._files[key_of([name])]
        if name in self._written and patch.metadata:
            file = patch.metadata._replace(xattrs=file.xattrs)
        patch = patch.replace(metadata=file, under=mounted)
        if (in_last_save := self._in_last_save.get(name)) is None:
            return patch
        if earlier:
            return patch.replace(under=earlier)
        self._stage_too(name, self._written[name], in_last_save)
        return patch.replace(ranges=pack_ranges([*unpack_ranges(patch.ranges or b""), *in_last_save]))

    def _stage_too(self, name: bytes, image: WrittenBlocks, in_last_save: list[tuple[int, int]]) -> None:
        """Add to an image's copy the blocks of a last save that has gone, if they are still unchanged."""
        if (copy := self._source_of(name)) == self._unstaged[name]:
            return
        with suppress(OSError):
            copy_ranges(self._unstaged[name], copy, in_last_save)
            if list(image.ranges(SAVED)) == in_last_save:  # A block is marked before it changes.
                return
        state, record = self._saving.state, self._saving.record
        state.write(record.replace(overridden=sorted(map(os.fsdecode, self._numbers))))
        raise SourceChangedError(
            f"the last save of {printable(state.directory)} has been forgotten or is damaged, and what it "
            "had has changed since the guest was released; save again"
        )
