"""Random trees and random siblings of them, mounted at once, show what a restore writes."""

import os
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from benchmarks.compare import fingerprint
from tests.support.metadata import ACCESS_ACL, CAPABILITY, DEFAULT_ACL, NET_RAW, acl
from tests.support.mounts import Mounts, need_mounts
from tests.support.random_edits import EDITS, Editor
from tests.support.trees import assert_same_tree, noise, write_tree

EXAMPLES = int(os.environ.get("VHS_TEST_EXAMPLES", 0))
# These two take seconds to compare, so only a longer run has them.
CHOSEN_EDITS = EDITS.filter(lambda edit: EXAMPLES or edit[0] not in ("crowd", "scatter"))
# EROFS sorts "." and ".." among the other names, and a manifest sorts "a/b" before "a-b".
ODD_NAMES = ["\x01", " ", "!", "-", ".-", "...", ".a", "a-b", "\udcff"]


def write_every_kind(top):
    """What each random tree starts from, so that even a few edits have everything to change."""
    for folder in (top, top / "+"):
        write_tree(folder, {name: os.fsencode(name) for name in ODD_NAMES[::2]})
    write_tree(top, {f"a/{name}/inner": "same" for name in ODD_NAMES[1::2]})
    write_tree(top, {"b/c/chunks": noise(700_000), "b/empty": "", "b/linked": "linked", "c": "capable"})
    with open(top / "sparse", "wb") as sparse:
        os.pwrite(sparse.fileno(), b"data", 3 << 20)
        sparse.truncate(5 << 20)
    (top / "b/symlink").symlink_to("x" * 4000)
    os.mkfifo(top / "fifo")
    os.mknod(top / "a/block", stat.S_IFBLK | 0o600, os.makedev(300, 70_000))
    for old, new in [("b/linked", "linked"), ("b/linked", "+/linked"), ("fifo", "b/c/fifo")]:
        os.link(top / old, top / new)
    os.setxattr(top, "user.top", b"")
    os.setxattr(top / "b/linked", ACCESS_ACL, acl([7]))
    os.setxattr(top / "b/c", DEFAULT_ACL, acl(groups=[8]))
    os.setxattr(top / "c", CAPABILITY, NET_RAW)
    os.setxattr(top / "b/symlink", "trusted.note", b"\0", follow_symlinks=False)


def change_types(top):
    for name in ("a", "b/c"):
        shutil.rmtree(top / name)
    for name in ("c", "fifo"):
        (top / name).unlink()
    write_tree(top, {"a": "was a directory", "c/inner": "was a file"})
    (top / "b/c").symlink_to("..")


def change_links(top):
    (top / "b/linked").write_text("through one name")
    (top / "+/linked").unlink()
    os.link(top / "b/c/chunks", top / "!chunks")
    os.link(top / "c", top / "b/c/c")


def replace_trees(top):
    shutil.rmtree(top / "+")
    (top / "a").rename(top / "+")
    shutil.rmtree(top / "b")
    write_tree(top, {"b/c/new": "in a directory of the same name"})
    top.chmod(0o700)


def add_crowd(top):
    """A directory of several blocks."""
    write_tree(top / "b", {f"{number:0100}": "" for number in range(150)})


def compare_siblings(mounts, repo, base, changes):
    """Save `base`, and a copy of it after each change. Mount all, and only then compare."""
    snapshots = [repo.pack(base)]
    for change in changes:
        subprocess.run(["cp", "--archive", base, sibling := mounts.new_path()], check=True)
        change(sibling)
        snapshots.append(repo.pack(sibling, parent=snapshots[0]))
    expected = [fingerprint(mounts.restored(snapshot)) for snapshot in snapshots]
    places = [mounts(snapshot, writable=number % 3 != 2) for number, snapshot in enumerate(snapshots)]
    assert {mount.backend for mount in repo.mounts()} == {os.environ["VHS_MOUNT_BACKEND"]}
    for entries, place in zip(expected, places, strict=True):
        assert_same_tree(entries, place)
    for place in places:
        repo.unmount(place)


def test_changes_of_type_of_links_and_of_whole_trees(backend, mounts, repo, source):
    write_every_kind(source)
    changes = [change_types, change_links, replace_trees, add_crowd, lambda top: None]
    compare_siblings(mounts, repo, source, changes)


@settings(
    max_examples=EXAMPLES or 3,
    derandomize=True,
    deadline=None,
    database=None,
    # Shrinking would mount for longer than a test may run.
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(
    first=st.lists(CHOSEN_EDITS, min_size=4, max_size=8),
    others=st.lists(st.lists(CHOSEN_EDITS, min_size=2, max_size=6), min_size=3, max_size=3),
)
def test_random_edits(backend, tmp_path, repo, first, others):
    need_mounts()
    folder = Path(tempfile.mkdtemp(dir=tmp_path))
    base, outside = folder / "base", folder / "outside"
    outside.mkdir()
    write_every_kind(base)
    Editor(base, outside).apply(first)
    changes = [lambda top, edits=edits: Editor(top, outside).apply(edits) for edits in others]
    with Mounts(repo, folder) as mounts:  # Its time limit is for one example.
        compare_siblings(mounts, repo, base, changes)
