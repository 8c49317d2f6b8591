"""What a sandbox writes in its tree can neither stop the host's save nor hide from it."""

import os
import subprocess

import pytest

import vhs
from tests.support.file_systems import xfs
from tests.support.needs import need_program
from tests.support.trees import write_tree
from vhs.save import edits


@pytest.fixture
def shown(mounts, repo, source):
    write_tree(source, {f"{side}/inner/file": side * 3 for side in "ab"} | {"old.log": "", "linked": "x"})
    write_tree(source, {"a/only in a/file": "a"})
    os.link(source / "linked", source / "a/alias")
    repo.pack(source, name="work")
    return mounts("work", writable=True)


@pytest.mark.parametrize("by_flag", [False, True])
@pytest.mark.parametrize("after_a_reboot", [False, True])
def test_unmount_tells_of_the_writes_that_a_save_left_out(
    mounts, repo, shown, caplog, by_flag, after_a_reboot
):
    write_tree(shown, {"a/new.log": "work", **({} if by_flag else {".vhsignore": "*.log"})})
    (shown / "old.log").unlink()
    repo.pack(shown, name="work", exclude="*.log" if by_flag else None)
    if after_a_reboot:
        mounts.reboot()
        assert (mounts("work", shown, writable=True) / "a/new.log").read_text() == "work"
        repo.pack(shown, name="work", exclude="*.log" if by_flag else None)
    assert "dropped" not in caplog.text

    repo.unmount(shown)

    assert "left out of its last save: a/new.log;" in caplog.text


def test_a_save_that_obeys_no_ignore_files_has_everything(mounts, repo, shown, caplog):
    write_tree(shown, {"notes": "work", ".vhsignore": "*"})
    repo.pack(shown)
    write_tree(shown, {"a/.vhsignore": "pattern\n" * 200_000, ".vhsignore": "notes"})
    with pytest.raises(vhs.SourceError, match="--no-ignore-files"):
        repo.pack(shown)
    mounts.save_and_compare(shown, ignore_files=False)
    repo.unmount(shown)
    assert "dropped" not in caplog.text


@pytest.mark.parametrize(
    "name",
    [
        *("user.containers.override_stat", "user.fuseoverlayfs.opaque"),
        *("user.overlay.redirect", "user.overlay.unheard-of", "trusted.overlay.opaque"),
    ],
)
def test_an_xattr_that_another_overlay_would_obey_is_only_saved(mounts, shown, name):
    for path in (shown, shown / "a", shown / "b/inner/file"):
        os.setxattr(path, name, b"y")
    mounts.save_and_compare(shown)


def test_a_directory_with_more_xattrs_than_linux_lists_can_be_left_out(mounts, repo, tmp_path, monkeypatch):
    with xfs(tmp_path / "disk") as folder:
        monkeypatch.setenv("VHS_STATE_DIR", str(folder))
        shown = mounts(repo.pack(write_tree(tmp_path / "tree", {"odd/file": ""})), writable=True)
        write_tree(shown, {"notes": "work"})
        for number in range(300):
            os.setxattr(shown / "odd", f"user.{number:0240}", b"")
        assert repo.cat(repo.pack(shown, exclude="odd"), "notes") == b"work"
        repo.unmount(shown)


def test_a_path_that_no_snapshot_can_hold_can_be_left_out(repo, shown, monkeypatch):
    monkeypatch.chdir(write_tree(shown, {"notes": "work"}) / "b")
    for _ in range(2050):
        os.mkdir("x" * 255)
        os.chdir("x" * 255)
    repo.pack(shown, exclude="b")
    os.mkdir("late")
    os.chdir("/")
    with pytest.raises(vhs.ConflictError):
        repo.unmount(shown)
    assert repo.cat(repo.pack(shown, exclude="b"), "notes") == b"work"
    repo.unmount(shown)


def test_an_immutable_hard_link_is_saved_under_all_its_names(mounts, repo, shown):
    need_program("chattr")
    (shown / "linked").write_text("new")
    subprocess.run(["chattr", "+i", shown / "linked"], check=True)
    assert repo.cat(mounts.save_and_compare(shown), "a/alias") == b"new"
    repo.unmount(shown)


@pytest.mark.parametrize("strict", [False, True])
def test_directories_may_change_places_during_a_save(mounts, repo, shown, monkeypatch, strict):
    for side in "ab":
        (shown / side / "inner/file").chmod(0o600 if side == "a" else 0o640)
    (shown / "a/only in a/file").rename(shown / "a/only in a/renamed")
    run_capture = edits.run_capture

    def after_the_walk(*arguments, **options):
        for old, new in ("ac", "ba", "cb"):
            (shown / old).rename(shown / new)
        return run_capture(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(edits, "run_capture", after_the_walk)
        if strict:
            with pytest.raises(vhs.SourceChangedError):
                repo.pack(shown, strict=True)
        else:
            saved = repo.pack(shown)
            assert {"a", "b"} <= set(saved.changed_during_read)
            assert [repo.cat(saved, f"{side}/inner/file") for side in "ab"] == [b"bbb", b"aaa"]
    with pytest.raises(vhs.ConflictError):
        repo.unmount(shown)
    mounts.save_and_compare(shown)


def test_a_copy_is_saved_with_its_own_data_though_its_directory_was_read_elsewhere(repo, shown, monkeypatch):
    from vhs.save.sources.overlay import _OverlayScan

    (shown / "a/inner/file").chmod(0o600)
    for old, new in ("ac", "ba", "cb"):
        (shown / old).rename(shown / new)
    entries = _OverlayScan._entries

    def as_if_gone_when_read(*arguments):
        for held in entries(*arguments):
            yield (
                held._replace(record=held.record._replace(xattrs=b"")) if held.record.key == b"\0b" else held
            )

    monkeypatch.setattr(_OverlayScan, "_entries", as_if_gone_when_read)
    assert repo.cat(repo.pack(shown), "b/inner/file") == b"aaa"


def test_a_cache_inside_a_mount_is_not_saved(repo, shown):
    with vhs.Repository.open(repo.location, cache_dir=shown / "a/cache") as inside:
        assert inside.pack(shown).left_out == ("a/cache",)
        assert "cache" not in [os.path.basename(entry.path) for entry in inside.ls(inside.pack(shown), "a")]
