"""A restore onto a mount and a diff with one: what they give, and how little they look at."""

import os
import shutil
import subprocess
import sys

import pytest

import vhs
from tests.support.file_systems import tmpfs
from tests.support.metadata import ACCESS_ACL, acl
from tests.support.mounts import bound
from tests.support.rollbacks import check_diff, check_rollback, scanned
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs.manifest import pages

KIB = 1 << 10
IDMAP = "0:100000:65536"
TREE = {f"folder-{n % 20}/file-{n}": noise(2 * KIB, n) for n in range(400)} | {"main.py": "code"}


@pytest.fixture
def box(mounts, repo, source):
    repo.pack(write_tree(source, TREE), name="base")
    return mounts("base", writable=True)


@pytest.fixture
def decoded(monkeypatch):
    """The entries of each leaf that this process decodes."""
    counts, decode = [], pages._decode_leaf

    def counting(table, ref, *page):
        counts.append(ref.entries)
        decode(table, ref, *page)

    monkeypatch.setattr(pages, "_decode_leaf", counting)
    return counts


def changes(repo, ref, directory, **options):
    return {item.path: item.change for item in repo.diff(ref, directory, **options)}


def test_only_an_edit_is_looked_at(box, repo, source):
    (box / "folder-3/file-3").write_bytes(noise(2 * KIB, -1000))
    with scanned() as walks:
        assert changes(repo, "base", box) == {"folder-3/file-3": "modified"}
        done = repo.restore("base", box, overwrite=True)
    assert (done.created, done.updated, done.removed) == (0, 1, 0)
    assert done.bytes_read == done.bytes_written == 2 * KIB
    assert max(walks) < 25
    assert_same_tree(source, box)


def test_a_rollback_that_is_repeated_reads_nothing(box, repo):
    write_tree(box, dict.fromkeys(list(TREE)[:50], "edited"))
    assert repo.restore("base", box, overwrite=True).updated == 50
    done = repo.restore("base", box, overwrite=True)
    assert (done.updated, done.bytes_read) == (0, 0)
    (box / "folder-3/file-3").write_bytes(noise(2 * KIB, -1000))
    assert changes(repo, "base", box) == {"folder-3/file-3": "modified"}


def test_few_pages_of_a_large_manifest_are_read(mounts, repo, source, decoded):
    for folder in range(100):
        (source / str(folder)).mkdir()
        for name in range(200):
            os.mknod(source / f"{folder}/{name}")
    base = repo.pack(source)
    box = mounts(base, writable=True)
    (box / "50/50").write_text("saved")
    repo.pack(box)
    (box / "50/51").write_text("not saved")
    decoded.clear()
    assert changes(repo, base, box) == {"50/50": "modified", "50/51": "modified"}
    assert repo.restore(base, box, overwrite=True).updated == 2
    assert sum(decoded) < 20_000


def test_saved_files_are_not_read(box, repo, source):
    write_tree(box, {f"built/{n}": noise(KIB, n) for n in range(200)})
    (box / "folder-3/file-3").write_bytes(noise(2 * KIB, -1000))
    saved = repo.pack(box)
    (box / "main.py").write_text("edit")
    with scanned() as walks:
        assert changes(repo, saved, box) == {"main.py": "modified"}
        assert repo.restore(saved, box, overwrite=True).bytes_read == 4
    assert max(walks) < 25
    done = repo.restore("base", box, overwrite=True)
    assert done.bytes_read <= 4 and done.removed == 201
    assert_same_tree(source, box)


def test_unedited_data_is_not_needed(mounts, repo, source, tmp_path):
    """The packs of the large files are out of reach, as if each read cost a fetch."""
    repo.pack(write_tree(source, {f"large/{n}": noise(2 << 20, n) for n in range(16)}))
    large = [path for path in (tmp_path / "repo/packs").rglob("*") if path.stat().st_size > 4 << 20]
    base = repo.pack(write_tree(source, {"small": "text"}))
    os.utime(source / "large/1", (1, 1))
    (source / "large/2").write_text("short")
    other = repo.pack(source)
    box = mounts(base, writable=True)
    assert large
    for path in large:
        path.write_bytes(path.read_bytes()[::-1][: 1 << 20] + path.read_bytes()[1 << 20 :])
    assert changes(repo, other, box) == {"large/1": "modified", "large/2": "modified"}
    assert repo.restore(other, box, overwrite=True).bytes_read == 0
    (box / "large").rename(box / "moved")
    assert len(repo.diff(other, box)) == 2 * 17 + 1


def test_rehash_reads_everything(box, repo):
    assert repo.restore("base", box, overwrite=True, rehash=True).bytes_read > 800 * KIB


def test_the_host_index_does_not_take_a_region_for_the_snapshot(mounts, repo, source, tmp_path):
    with vhs.Repository.open(tmp_path / "repo", cache_dir=tmp_path / "other host") as other:
        base = other.pack(write_tree(source, TREE))
    box = mounts(base, writable=True)
    (box / "main.py").write_text("edit")
    repo.restore(base, box, overwrite=True)
    shutil.copytree(source, tmp_path / "copy")
    assert repo.pack(tmp_path / "copy", parent=base).bytes_stored < 100 * KIB


@pytest.mark.parametrize("edit", ["write", "unlink", "link", "move"])
def test_hard_links_far_apart(mounts, repo, source, edit):
    write_tree(source, {f"folder-{n}/file-{n}": "text" for n in range(10)})
    os.link(source / "folder-0/file-0", source / "folder-9/link")
    os.link(source / "folder-0/file-0", source / "link")
    base = repo.pack(source)
    box = mounts(base, writable=True)
    {
        "write": lambda: (box / "link").write_text("edit"),
        "unlink": (box / "folder-9/link").unlink,
        "link": lambda: os.link(box / "link", box / "new"),
        "move": lambda: (box / "folder-9/link").rename(box / "folder-9/other"),
    }[edit]()
    check_diff(mounts, repo, base, box)
    saved = repo.pack(box)
    for ref in (base, saved):
        check_diff(mounts, repo, ref, box)
        check_rollback(mounts, repo, ref, box)


def test_a_path_leaves_an_unchanged_hard_link_alone(mounts, repo, source):
    os.link(write_tree(source, {"a/file": "text", "a/other": "text"}) / "a/file", source / "link")
    base = repo.pack(source)
    box = write_tree(mounts(base, writable=True), {"a/other": "edit"})
    assert repo.restore(base, box, overwrite=True, path="a").updated == 1
    assert_same_tree(source, box)


@pytest.mark.parametrize("recorded", [None, "*.tmp\n", "*.tmp\n!file-2\n"])
@pytest.mark.parametrize("folder", ["", "folder-2/"])
def test_a_changed_ignore_file_hides_unchanged_files(mounts, repo, source, recorded, folder):
    base = repo.pack(write_tree(source, TREE | ({f"{folder}.vhsignore": recorded} if recorded else {})))
    box = write_tree(mounts(base, writable=True), {f"{folder}.vhsignore": "file-2\n"})
    assert changes(repo, base, box)["folder-2/file-2"] == "removed"
    assert "folder-2/file-2" not in changes(repo, base, box, ignore_files=False)
    check_diff(mounts, repo, base, box)


def test_a_dropped_exception_hides_unchanged_files(mounts, repo, source):
    files = {".vhsignore": "*.log\n", "a/.vhsignore": "!*.log\n", "a/b/c.log": "kept"}
    base = repo.pack(write_tree(source, files))
    box = mounts(base, writable=True)
    (box / "a/.vhsignore").unlink()
    assert changes(repo, base, box)["a/b/c.log"] == "removed"


def test_ignore_files_that_the_save_did_not_apply_hide_nothing(mounts, repo, source):
    base = repo.pack(write_tree(source, {"a/.vhsignore": "*\n", "b/file": ""}), ignore_files=False)
    box = write_tree(mounts(base, writable=True), {"b/.vhsignore": "*.log\n", "b/new.log": ""})
    assert changes(repo, base, box)["b/new.log"] == "added"


def test_what_a_save_left_out_is_still_there(box, mounts, repo):
    write_tree(box, {"folder-1/new.log": "log", "logs.log/inner": "log"})
    saved = repo.pack(box, exclude=["*.log", "file-7"])
    check_diff(mounts, repo, saved, box)
    check_diff(mounts, repo, "base", box)
    assert repo.restore(saved, box, overwrite=True).removed == 0
    assert check_rollback(mounts, repo, "base", box).removed == 3


def test_a_socket_is_removed_after_a_save(box, mounts, repo):
    os.mknod(box / "folder-1/socket", 0o140600)
    assert repo.restore(repo.pack(box), box, overwrite=True).removed == 1


def test_an_idmap(mounts, repo, source):
    os.setxattr(write_tree(source, TREE) / "main.py", ACCESS_ACL, acl(users=[7]))
    base = repo.pack(source)
    box = mounts(base, writable=True, idmap=IDMAP)
    write_tree(box, {"folder-1/by the host's root": "", "folder-2/file-2": "edit"})
    os.setxattr(box / "folder-2/file-2", ACCESS_ACL, acl(users=[7]))
    saved = repo.pack(box)
    with scanned() as walks:
        assert not repo.diff(saved, box, idmap=IDMAP)
    assert max(walks) < 25
    assert check_rollback(mounts, repo, saved, box, idmap=IDMAP).updated == 2
    check_diff(mounts, repo, base, box, idmap=IDMAP)
    check_diff(mounts, repo, base, box)
    done = check_rollback(mounts, repo, base, box)
    assert done.updated > len(TREE) and done.bytes_read < 10 * KIB


def test_a_forgotten_save(box, mounts, repo):
    (box / "main.py").write_text("edit")
    repo.forget(repo.pack(box))
    repo.gc(grace=0, thorough=True)
    check_diff(mounts, repo, "base", box)
    assert check_rollback(mounts, repo, "base", box).updated == 1


def test_a_missing_path_is_refused(box, repo):
    with pytest.raises(vhs.NotFoundError):
        repo.restore("base", box, overwrite=True, path="folder-1/missing")
    with pytest.raises(vhs.NotFoundError):
        repo.diff("base", box, path="folder-1/missing")
    assert not repo.diff("base", box, path="folder-1/file-1")


def test_other_mounts_and_repositories_are_read_in_full(box, mounts, repo, source, tmp_path):
    with vhs.Repository.open(tmp_path / "other", create=True) as other, scanned() as walks:
        assert not other.diff(other.pack(source), box)
    assert walks[-1] > len(TREE)
    assert not repo.diff(repo.pack(source / "folder-1"), box / "folder-1")
    with bound(source / "folder-2", box / "folder-1"):
        assert changes(repo, "base", box)["folder-1/file-1"] == "removed"
        with pytest.raises(vhs.TargetError, match="a mount is in its way"):
            repo.restore("base", box, overwrite=True)
    with tmpfs(box, "1m"):
        assert changes(repo, "base", box)["main.py"] == "removed"


def test_a_stopped_mount_is_a_directory_like_any(box, mounts, repo):
    mounts.reboot()
    assert changes(repo, "base", box)["main.py"] == "removed"


def test_a_read_only_mount(mounts, repo, source):
    base = repo.pack(write_tree(source, TREE))
    other = repo.pack(write_tree(source, {"folder-3/file-3": noise(2 * KIB, -1000), "new": ""}))
    box = mounts(other)
    with scanned() as walks:
        assert repo.diff(base, box) == repo.diff(base, other)
        assert not repo.diff(other, box)
    assert max(walks) < 10


def test_a_read_only_image(mounts, repo, source, monkeypatch):
    base = repo.pack(write_tree(source, {"disk": noise(1 << 20)}) / "disk")
    other = repo.pack(write_tree(source, {"disk": noise(1 << 20, 1)}) / "disk")
    image = mounts(other) / "disk"
    monkeypatch.delattr("vhs.history.diff.disk_side.Disk.whole_side")
    assert repo.diff(base, image) == repo.diff(base, other)
    assert not repo.diff(other, image)


@pytest.mark.parametrize("lone", [False, True])
def test_images(mounts, repo, source, lone):
    write_tree(source, {"disk": noise(8 << 20), "memory": noise(1 << 20, 1)})
    base = repo.pack(source / "disk") if lone else repo.pack(parts={p.name: p for p in source.iterdir()})
    box = mounts(base, writable=True)
    target, states = box / "disk" if lone else box, [(base, (source / "disk").read_bytes())]

    def write(offset, size=None):
        with (box / "disk").open("r+b") as file:
            os.pwrite(file.fileno(), b"written %d" % len(states), offset)
            file.truncate(size or os.fstat(file.fileno()).st_size)

    for offset, size in [(5000, None), (3 << 20, None), (6 << 20, 7 << 20), (9 << 20, None), (77, None)]:
        write(offset, size)
        assert "content" in repo.diff(states[-1][0], target)[0].aspects
        states.append((repo.pack(target), (box / "disk").read_bytes()))
        assert not repo.diff(states[-1][0], target)
    for number in (5, 1, 2, 0, 4, 3):
        ref, data = states[number]
        if number == 4:
            repo.forget(repo.pack(target))  # So that all that was ever written counts.
        write(1 << 20)
        check_diff(mounts, repo, ref, target)
        done = repo.restore(ref, target, overwrite=True)
        assert (box / "disk").read_bytes() == data
        assert done.bytes_read < 2 << 20 and done.bytes_written < 2 << 20
        assert not repo.diff(ref, target)
        assert repo.cat(repo.pack(target), "disk") == data


def test_no_module_of_a_short_command_has_python_compile_an_annotation(repo, mounts, source, tmp_path):
    """A `NamedTuple` does under `from __future__ import annotations`, and the first time costs 1.5 ms."""
    shown = mounts(repo.pack(write_tree(source, {"file": "text"}), name="base"), writable=True)
    program = (
        "import sys, typing; typing.compile = lambda text, *_: print(text) or compile(text, *_);"
        "import vhs.cli.main; repo = vhs.Repository.open(sys.argv[1]); repo.diff('base', sys.argv[2]);"
        "repo.restore('base', sys.argv[2], overwrite=True); repo.pack(sys.argv[2])"
    )
    for target in (source, shown):
        assert subprocess.check_output([sys.executable, "-c", program, tmp_path / "repo", target]) == b""


def test_plain_paths_load_no_more_of_the_mounts_than_their_places(repo, source, tmp_path):
    repo.pack(write_tree(source, {"file": "text"}), name="base")
    program = (
        "import sys, vhs; repo = vhs.Repository.open(sys.argv[1]); repo.diff('base', sys.argv[2]);"
        "repo.restore('base', sys.argv[2], overwrite=True); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program, tmp_path / "repo", source], text=True)
    assert {name for name in loaded.split() if name.startswith("vhs.mount.")} == {
        "vhs.mount.state",
        "vhs.mount.state.index",
        "vhs.mount.state.places",
    }


def test_a_rollback_changes_the_acls_of_entries_that_were_never_written(mounts, repo, source, backend):
    os.setxattr(write_tree(source, TREE) / "main.py", ACCESS_ACL, acl(users=[7]))
    box = mounts(repo.pack(source), writable=True)
    os.removexattr(source / "main.py", ACCESS_ACL)
    for path in ("folder-1", "folder-2/file-2"):
        os.setxattr(source / path, ACCESS_ACL, acl(users=[8]))
    assert not repo.restore(repo.pack(source), box, overwrite=True).not_restored
    assert_same_tree(source, box)
