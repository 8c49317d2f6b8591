"""`python -m tests.frozen.make_fixtures`, as root: write this version's fixtures, once.

The fixtures of a released version are NEVER made again, changed or removed. They stand for the repositories
that users have. If a test of them fails, the fault is in vhs. A release that writes anything new extends
this script, runs it for a folder of its own, and adds the digest that it prints to test_fixtures.py.

Each repository goes into a tar, since git would drop its empty folders and its modes.
"""

import json
import lzma
import os
import stat
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

from blake3 import blake3

import vhs
from tests.frozen.description import FIXTURES, PRIVILEGED, describe, digest_of
from tests.spec import reader
from tests.support.archives import image_of, tar_of_files
from tests.support.metadata import ACCESS_ACL, CAPABILITY, DEFAULT_ACL, NET_RAW, acl
from tests.support.trees import noise, write_tree
from vhs.catalog import pins
from vhs.catalog.refs import resolve
from vhs.catalog.roots import key_of_name, read_control, read_root, update_control, update_root
from vhs.context import Call
from vhs.format import layout
from vhs.format.receipts import Receipt
from vhs.format.roots import Intent, Root
from vhs.mount.views.prefetch import ReadHistory
from vhs.packs.fetcher import read_index
from vhs.snapshot.reader import Reader

_CENTURY = "36500d"
_PAGE = 4096
_BLOCK = 65536
_MTIME_NS = 1_700_000_000_123_456_789


def write_sparse(path, size, pieces):
    with open(path, "wb") as file:
        file.truncate(size)
        for offset, data in pieces.items():
            os.pwrite(file.fileno(), data, offset)
    return path


def write_every_kind_of_entry(top):
    several_chunks = b"".join(b"line %d\n" % (number % 997) for number in range(70_000))
    write_tree(top, {"text": several_chunks, "empty": "", "src/app.py": "one", "src/.vhsignore": "*.pyc\n"})
    write_tree(top, {"src/\udcff \n é": "odd", "n" * 255: "long", "twin": "one", f"{PRIVILEGED}/ping": "x"})
    write_sparse(top / "sparse", 3 << 20, {5000: b"early", 2 << 20: b"late"})
    (top / "nothing").mkdir(0o700)
    (top / "src/link").symlink_to("../text")
    os.mkfifo(top / "fifo")
    os.link(top / "text", top / "src/hard link")
    os.setxattr(top, "user.top", b"")
    os.setxattr(top / "text", "user.binary", b"\0\xff")
    os.setxattr(top / "twin", ACCESS_ACL, acl(users=[1234]))
    os.setxattr(top / "nothing", DEFAULT_ACL, acl(groups=[4321]))
    os.utime(top / "empty", ns=(0, -1_500_000_001))
    os.mknod(top / PRIVILEGED / "null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
    os.mknod(top / PRIVILEGED / "disk", stat.S_IFBLK | 0o600, os.makedev(60, 70_000))
    os.chown(top / PRIVILEGED / "ping", 3_000_000, 5)
    os.chmod(top / PRIVILEGED / "ping", 0o6755)
    os.setxattr(top / PRIVILEGED / "ping", CAPABILITY, NET_RAW)
    return top


class History:
    """Puts every structure of the format into one repository, and notes what each snapshot holds."""

    def __init__(self, repo, work):
        self.repo, self.work = repo, work
        self.trees = {}

    def save(self, source, **options):
        saved = self.repo.pack(source, **options)
        self.trees[saved.id] = {path: entry for path, entry in describe(source).items() if path != ".env"}
        return saved

    def save_small(self, label, **options):
        return self.save(write_tree(self.work / label, {"file": noise(2000, label)}), **options)

    def forget(self, snapshot):
        self.repo.forget(snapshot)
        del self.trees[snapshot.id]

    def lose_the_gc_object(self):
        self.forget(self.save_small("before"))
        Path(self.repo.location, layout.CONTROL).unlink()
        self.repo.gc(grace=0)

    def save_trees(self):
        """The one in the middle leaves a stub."""
        top = write_every_kind_of_entry(self.work / "tree")
        first = self.save(top, name="team/work", tags={"turn": "1", "é": "a=b"})
        middle = self.save(write_tree(top, {"src/app.py": "two"}), name="team/work")
        write_tree(top, {"src/app.py": "three", ".env": "left out"})
        last = self.save(top, name="team/work", exclude=".env", expires=_CENTURY)
        self.forget(middle)
        return first, last

    def save_three_levels_of_pages(self):
        (top := self.work / "wide").mkdir()
        while not self.repo.name_list(prefix="wide") or self._top_level("wide") < 2:
            for snapshot in self.repo.list(name="wide"):
                self.forget(snapshot)
            count = len(os.listdir(top))
            for number in range(count, count + 500):
                os.mknod(top / str(number))
                os.utime(top / str(number), ns=(0, _MTIME_NS))
            self.save(top, name="wide")

    def _top_level(self, name):
        context = self.repo._repo
        cursor = Reader(Call(context), resolve(context, name)).cursor
        return next(cursor.pages.interiors([cursor.top]))[1].level

    def save_an_image_that_spans_leaves(self):
        pieces = {number * _BLOCK: b"block" for number in range(600)} | {5 << 30: b"past 4 GiB"}
        self.save(write_sparse(self.work / "disk.img", 6 << 30, pieces), name="disk")

    def save_slices_of_a_chunk_to_redact(self):
        pages = [b"page %03d" % number * (_PAGE // 8) for number in range(32)]
        top = write_tree(self.work / "vm", {"memory": b"".join(pages), "state": "paused"})
        whole = self.repo.pack(parts={"memory": top / "memory", "state": top / "state"}, name="vm")
        pages[3], pages[20] = b"new!" * (_PAGE // 4), bytes(_PAGE)
        diff = write_sparse(top / "diff", len(pages) * _PAGE, {n * _PAGE: pages[n] for n in (3, 20)})
        sliced = self.repo.pack(parts={"state": top / "state"}, sparse_diffs={"memory": diff}, name="vm")
        self.repo.forget(whole)
        self.repo.restore(sliced, top / "merged")
        assert (top / "merged/memory").read_bytes() == b"".join(pages)
        self.trees[sliced.id] = describe(top / "merged")

    def note_as_restored(self, snapshot, expected):
        self.repo.restore(snapshot, target := self.work / snapshot.id)
        assert {path.name: path.read_text() for path in target.iterdir()} == expected
        self.trees[snapshot.id] = describe(target)
        return snapshot

    def merge_with_configs(self):
        """The first of two merges leaves a stub with two ancestors."""
        repo, files = self.repo, {"shared": "base"}
        self.save(write_tree(self.work / "base", files), name="ours", config={"ports": [80]}, env={"É": "1"})
        repo.fork("ours", "theirs")
        merges, theirs = [], dict(files)
        for turn in "12":
            for side, held in (("ours", files), ("theirs", theirs)):
                with repo.edit(name=side) as editor:
                    editor.write(side + turn, turn)
                    editor.configure(env={side: turn})
                held[side + turn] = turn
                self.note_as_restored(editor.saved, held)
            files |= theirs
            merges.append(self.note_as_restored(repo.merge("ours", "theirs", name="ours"), files))
        self.forget(merges[0])

    def import_an_image(self):
        layout = write_tree(self.work / "layout", image_of(tar_of_files({"from-image": b"layer"})))
        self.note_as_restored(self.repo.import_(f"oci:{layout}", name="image"), {"from-image": "layer"})

    def leave_a_mount(self):
        """Its pin alone holds the snapshot."""
        context, held = self.repo._repo, self.save_small("pinned")
        with mock.patch("os.uname", return_value=mock.Mock(nodename="host-1")):
            located, epoch = resolve(context, held.id), read_control(context)[0].epoch
            pins.pin(Call(context), pins.new_pin_id(), located, epoch, "/mnt", ["team/work", "fork"])
        self.repo.forget(held)
        ReadHistory(context, [key_of_name(context, "team/work")]).store_soon((b"\0text", n) for n in range(3))

    def leave_a_killed_writer_and_collector(self):
        context = self.repo._repo
        lost = resolve(context, self.repo.pack(write_tree(self.work / "lost", {"file": "lost"})).id)
        (pack,) = lost.snapshot.packs()
        writer = pack[: layout.WRITER_ID_SIZE]
        pending = Root(intents=(Intent(writer=writer, time_ns=_MTIME_NS, packs=frozenset([pack])),))
        for key in (lost.holder.key, layout.WRITERS + writer.hex()):
            update_root(context, read_root(context, key), lambda _: pending)
        chunk = (0, len(b"lost"), context.protection.digest(b"lost"))
        receipt = Receipt(
            stamp=read_control(context)[0].epoch, frames={read_index(context, pack)[0].frame: [chunk]}
        )
        key = layout.receipt_key(pack)
        context.store.put(key, [context.protection.seal(receipt.encode(), key)])
        marked = frozenset([pack])
        update_control(context, lambda now: now.replace(run=os.urandom(16), condemned=marked, damaged=marked))
        tombstone = key_of_name(context, "deleted")
        context.store.swap(tombstone, context.protection.seal(Root().encode(), tombstone), None)

    def write(self, stem):
        repo = self.repo
        self.lose_the_gc_object()
        first, last = self.save_trees()
        self.save_three_levels_of_pages()
        self.save_an_image_that_spans_leaves()
        self.save_slices_of_a_chunk_to_redact()
        self.merge_with_configs()
        self.import_an_image()
        repo.gc(thorough=True)
        self.save(write_tree(self.work / "raw", {"file": "uncompressed " * 200}), name="raw", level=0)
        due = self.save_small("due", expires="1ms")
        repo.name_set("team/work", tags={"owner": "é"}, keep_last=5, expires=_CENTURY)
        repo.fork(first, "fork", tags={"try": "1"})
        leases = {name: repo.lease_acquire(name, ttl=_CENTURY).token for name in ("fork", "reserved")}
        self.leave_a_mount()
        self.leave_a_killed_writer_and_collector()
        repo.export(first, f"{stem}-full.vhs")
        repo.export(last, f"{stem}-thin.vhs", base=first)
        control, _ = read_control(repo._repo)
        assert control.horizon and control.doomed and any(item.forgotten for item in repo.tree())
        return {
            "trees": self.trees,
            "snapshots": {key: repo.show(key).as_dict() for key in self.trees},
            "configs": {key: repo.show(key).config for key in self.trees},
            "list": [{"id": item.id} for item in repo.list()],
            "name_list": [item.as_dict() for item in repo.name_list()],
            "pin_list": [item.as_dict() for item in repo.pin_list()],
            "tree": [item.as_dict() for item in repo.tree()],
            "leases": leases,
            "due": due.id,
            "full": first.id,
            "thin": last.id,
        }


def check_structures(location):
    """The reader that knows only the spec confirms that the plain repository has what was meant."""
    wide, disk, raw, vm = (reader.Snapshot(location, f"names/{n}") for n in ("wide", "disk", "raw", "vm"))
    assert wide.levels >= 2 and disk.file_name and len(disk.entries[1].extents) > 600
    assert all(stored == plain for (_, _, stored, plain), _ in raw.entries[1].locations)
    assert all(stored < plain for (_, _, stored, plain), _ in disk.entries[1].locations)
    memory = vm.entries[1]
    assert any(
        skip and blake3(vm.frame(*frame)[at : at + whole]).digest() != chunk_id
        for (_, _, skip, whole, chunk_id), (frame, at) in zip(memory.extents, memory.locations, strict=True)
    )


def main():
    folder = FIXTURES / vhs.__version__
    if folder.exists():
        sys.exit(f"{folder} exists, and a version's fixtures are never made again")
    if os.geteuid():
        sys.exit("the fixtures have devices and owners, so making them needs root")
    folder.mkdir(parents=True)
    key = os.urandom(32)
    (folder / "encrypted.key").write_text(key.hex() + "\n")
    for kind, secret in (("plain", False), ("encrypted", key)):
        with tempfile.TemporaryDirectory() as temporary:
            work = Path(temporary)
            with vhs.Repository.open(
                work / "repo", create=True, key=secret, cache_dir=work / "cache"
            ) as repo:
                recorded = History(repo, work).write(folder / kind)
            if not secret:
                check_structures(work / "repo")
            with tarfile.open(folder / f"{kind}.tar.xz", "w:xz") as archive:
                archive.add(work / "repo", "repo")
        (folder / f"{kind}.json.xz").write_bytes(lzma.compress(json.dumps(recorded, indent=1).encode()))
    print(f'"{vhs.__version__}": "{digest_of(folder)}"')


if __name__ == "__main__":
    main()
