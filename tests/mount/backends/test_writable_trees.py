import mmap
import os
import random
import shutil
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import vhs
from benchmarks.compare import fingerprint
from tests.support.file_systems import tmpfs
from tests.support.mounts import evict_inodes, in_own_namespace, mounts_under
from tests.support.needs import need_program
from tests.support.trees import assert_same_tree, noise, write_tree

pytestmark = pytest.mark.usefixtures("backend")


@pytest.fixture
def base(repo, source):
    write_tree(source, {"a/one": "1", "a/deep/two": "2", "b/three": "3", "big": noise(5 << 20)})
    for name in ("b/one", "a/deep/one"):
        os.link(source / "a/one", source / name)
    os.setxattr(source, "user.top", b"value")
    os.chown(source, 12, 34)
    source.chmod(0o751)
    return repo.pack(source, name="work")


def test_each_save_reads_only_what_was_written_since_the_last(mounts, repo, base, source):
    shown = mounts("work", writable=True)
    assert_same_tree(source, shown)
    (shown / "new").write_bytes(noise(5000))
    (shown / "a").rename(shown / "b/moved")
    (shown / "big").rename(shown / "renamed")
    (shown / "renamed").chmod(0o600)
    first = mounts.save_and_compare(shown)
    (shown / "b/three").write_text("three")
    second = mounts.save_and_compare(shown)
    (shown / "new").unlink()
    third = mounts.save_and_compare(shown, parent=repo.pack(shown / "b/moved/deep"))

    assert [saved.bytes_read for saved in (first, second, third)] == [5000, 5, 0]
    assert (first.parent, second.parent) == (base.id, first.id)
    repo.unmount(shown)


def test_hard_links_stay_linked(mounts, repo, base):
    shown = mounts("work", writable=True)
    (shown / "a").rename(shown / "moved")
    (shown / "b/one").write_text("changed")
    (shown / "b/one").unlink()
    mounts.stop_service()
    mounts("work", shown, writable=True)

    restored = mounts.restored(repo.pack(shown))

    assert (restored / "moved/deep/one").read_text() == "changed"
    assert (restored / "moved/one").samefile(restored / "moved/deep/one")
    assert_same_tree(shown, restored)


@pytest.mark.parametrize("change", ["chmod", "chown", "rename", "link", "write"])
def test_hard_links_stay_linked_when_the_kernel_evicts_them(mounts, repo, base, source, change):
    shown = mounts("work", writable=True)
    for top in (source, shown):
        {
            "chmod": lambda path: path.chmod(0o700),
            "chown": lambda path: os.chown(path, 5, 6),
            "rename": lambda path: path.rename(path.with_name("renamed")),
            "link": lambda path: os.link(path, path.with_name("more")),
            "write": lambda path: path.write_text("other"),
        }[change](top / "a/one")
        evict_inodes(shown.parent)
        names = [top / ("a/renamed" if change == "rename" else "a/one"), top / "b/one"]
        assert names[0].samefile(names[1])
        for number, name in enumerate(names):
            with name.open("a") as file:
                file.write(f" {number}")

    assert timeless(shown) == timeless(source)
    mounts.save_and_compare(shown)


def test_xattrs_that_linux_cannot_store_survive_writes_and_a_save(mounts, repo, tmp_path, chosen_backend):
    with tarfile.open(tmp_path / "mac.tar", "w", format=tarfile.PAX_FORMAT) as archive:
        for name in (".", "src", "src/edited", "src/moved", "src/replaced", "src/linked"):
            member = tarfile.TarInfo(name)
            member.type = tarfile.REGTYPE if "/" in name else tarfile.DIRTYPE
            member.pax_headers = {"SCHILY.xattr.com.apple.provenance": name, "SCHILY.xattr.user.gone": "x"}
            archive.addfile(member)
        member = tarfile.TarInfo("alias")
        member.type, member.linkname = tarfile.LNKTYPE, "src/linked"
        archive.addfile(member)
    shown = mounts(repo.import_(tmp_path / "mac.tar"), writable=True)
    for name in ("edited", "moved", "linked"):
        (shown / "src" / name).write_text("new")
        os.removexattr(shown / "src" / name, "user.gone")
    (shown / "src/moved").rename(shown / "src/replaced")
    (shown / "alias").rename(shown / "other")
    (shown / "src").rename(shown / "lib")

    repo.export(repo.pack(shown), tmp_path / "out.tar")

    with tarfile.open(tmp_path / "out.tar") as archive:
        headers = {
            os.path.normpath(member.name): member.pax_headers for member in archive if not member.islnk()
        }
    marks = {name: found.get("SCHILY.xattr.com.apple.provenance") for name, found in headers.items()}
    assert marks.pop("other" if "other" in marks else "lib/linked") == "src/linked"
    assert marks == {".": ".", "lib": "src", "lib/edited": "src/edited", "lib/replaced": "src/moved"}
    assert {name for name, found in headers.items() if "SCHILY.xattr.user.gone" in found} == {".", "lib"}


def test_overlay_xattrs_in_a_snapshot_are_not_obeyed(mounts, repo, base, source):
    os.setxattr(source / "b", "trusted.overlay.redirect", b"/a")
    os.setxattr(source / "big", "trusted.overlay.metacopy", b"")
    shown = mounts(repo.pack(source), writable=True)
    assert_same_tree(source, shown)
    (shown / "b/new").touch()
    mounts.save_and_compare(shown)


def test_forks_share_one_lower_mount(mounts, repo, base, tmp_path, backend):
    repo.fork("work", ["left", "right"])
    left, first = mounts("left", writable=True), mounts.last
    right, second = mounts("right", writable=True), mounts.last
    (left / "b/three").write_text("left")

    assert first.pid == second.pid
    kinds = ["erofs"] * (backend == "erofs") + ["fuse.vhs", "overlay", "overlay"]
    assert sorted(kind for _, kind in mounts_under(tmp_path)) == kinds
    repo.unmount(left, discard=True)
    assert (right / "b/three").read_text() == "3"
    assert (right / "big").read_bytes() == noise(5 << 20)
    repo.unmount(right)
    assert mounts.has_ended(repo.host_stop().pid)
    assert not (mounts_under(tmp_path) or repo.pin_list() or list(tmp_path.glob("state*/*/*")))


@pytest.mark.parametrize("mishap", ["killed service", "reboot"])
def test_unsaved_writes_are_found_again(mounts, repo, base, source, tmp_path, mishap):
    other = mounts("work", writable=True)
    shown = mounts("work", writable=True)
    (shown / "saved").write_text("saved")
    repo.pack(shown, name="work")
    repo.forget(base)
    (shown / "unsaved").write_text("unsaved")
    (shown / "a").rename(shown / "moved")
    (shown / "b/three").rename(shown / "renamed")
    expected = fingerprint(shown)
    mounts.stop_service()
    for point, _ in mounts_under(tmp_path) if mishap == "reboot" else ():
        subprocess.run(["umount", "--no-canonicalize", point], check=True)
    repo.gc(grace=0)

    with pytest.raises(vhs.SourceError, match="has stopped"):
        repo.pack(shown, name="work")
    with pytest.raises(vhs.ConflictError, match="unsaved writes"):
        repo.unmount(shown)
    for ref, writable in (("work", False), (repo.pack(source / "b"), True)):
        with pytest.raises(vhs.ConflictError, match=f"vhs mount {base.id[:12]}"):
            repo.mount(ref, shown, writable=writable)
    mounts("work", shown, writable=True)

    assert mounts.last.recovered
    assert [(shown / "renamed").stat().st_size for _ in range(2)] == [1, 1]  # Before any listing.
    assert_same_tree(expected, shown)
    assert_same_tree(source, mounts(base.id, other, writable=True))
    with pytest.raises(vhs.ConflictError):
        repo.unmount(shown)
    mounts.save_and_compare(shown, name="work")
    repo.unmount(shown)


def test_a_mount_that_a_container_still_has_keeps_its_writes(mounts, repo, base, monkeypatch):
    monkeypatch.setattr("vhs.mount.unmount._EXIT_SECONDS", 0)
    shown, bound = mounts("work", writable=True), mounts.new_path()
    bound.mkdir()
    subprocess.run(["mount", "--bind", shown, bound], check=True)

    with pytest.raises(vhs.VhsError, match="still mounted elsewhere"):
        repo.unmount(shown)
    with pytest.raises(vhs.TargetError, match="still in use"):
        repo.mount("work", shown, writable=True)
    (bound / "late").write_text("late")
    subprocess.run(["umount", bound], check=True)

    assert repo.cat(repo.pack(mounts("work", shown, writable=True)), "late") == b"late"


def test_writes_deeper_than_any_path_are_found_again_and_saved(mounts, repo, source, monkeypatch):
    names = ["x" * 200] * 45

    def descend(top):
        monkeypatch.chdir(top)
        for name in names:
            os.makedirs(name, exist_ok=True)
            os.chdir(name)

    descend(write_tree(source, {"near": "old"}))
    os.link(source / "near", "far")
    shown = mounts(base := repo.pack(source), writable=True)
    (shown / "near").write_text("new")
    descend(shown)
    os.close(os.open("added", os.O_CREAT))
    os.chdir(source)
    mounts.stop_service()

    saved = repo.pack(mounts(base, shown, writable=True))

    assert [repo.cat(saved, "/".join([*names, name])) for name in ("far", "added")] == [b"new", b""]
    repo.unmount(shown)


def test_a_fork_outlasts_gc_and_the_fork_that_mounted_its_lower(mounts, repo, base, source):
    (source / "big").unlink()
    smaller = repo.pack(source)
    first, second = mounts(smaller, writable=True), mounts(smaller, writable=True)
    repo.unmount(first)
    repo.name_delete("work")
    repo.forget(smaller)
    assert repo.gc(grace=0, thorough=True).packs_compacted
    assert_same_tree(source, second)


def test_a_second_write_through_a_mapping_is_unsaved(mounts, repo, base):
    shown = mounts("work", writable=True)
    with (shown / "big").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[0:1] = b"1"
        repo.pack(shown)
        mapped[0:1] = b"2"
    with pytest.raises(vhs.ConflictError):
        repo.unmount(shown)
    assert repo.cat(repo.pack(shown), "big")[:1] == b"2"


def test_a_write_through_a_mapping_is_unsaved_on_tmpfs_too(mounts, repo, base, tmp_path, monkeypatch):
    with tmpfs(tmp_path / "memory") as folder:
        monkeypatch.setenv("VHS_STATE_DIR", str(folder))
        shown = mounts("work", writable=True)
        with (shown / "sparse").open("w+b") as file:
            file.truncate(1 << 40)
            with mmap.mmap(file.fileno(), 1 << 20) as mapped:
                assert mapped[70_000] == 0  # After which a write to that page causes no fault.
                repo.pack(shown)
                mapped[70_000] = 1
        with pytest.raises(vhs.ConflictError):
            repo.unmount(shown)
        repo.pack(shown)
        with (shown / "sparse").open("r+b") as file, mmap.mmap(file.fileno(), 1 << 20) as mapped:
            assert mapped[900_000] == 0
        repo.unmount(shown)


def test_a_fork_in_another_mount_namespace_stops_none_here(mounts, repo, base):
    need_program("unshare")
    script = 'echo && read go && "$0" -m vhs mount work "$1" --writable && "$0" -m vhs unmount "$1"'
    command = [*in_own_namespace(script), sys.executable, mounts.new_path()]
    settings = os.environ | {"VHS_REPO": repo.location}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=settings) as other:
        other.stdout.readline()
        shown = mounts("work", writable=True)
        other.communicate(b"go\n")
    assert other.returncode == 0
    (shown / "new").write_text("text")
    mounts.save_and_compare(shown)


def test_a_failed_save_leaves_the_writes_unsaved(mounts, repo, base):
    shown = mounts("work", writable=True)
    (shown / "new").write_text("text")
    with pytest.raises(vhs.ConflictError):
        repo.pack(shown, name="work", if_current="0" * 12)
    with pytest.raises(vhs.UsageError, match="--idmap"):
        repo.pack(shown, idmap="0:1000:1")
    with pytest.raises(vhs.ConflictError, match="unsaved writes"):
        repo.unmount(shown)
    repo.unmount(shown, discard=True)
    assert not (mounts("work", shown, writable=True) / "new").exists()


def test_a_save_to_another_repository_reads_everything(mounts, base, tmp_path):
    shown = mounts("work", writable=True)
    (shown / "new").write_text("text")
    with vhs.Repository.open(tmp_path / "other", create=True) as other:
        other.restore(other.pack(shown), tmp_path / "copy")
    assert_same_tree(shown, tmp_path / "copy")


def test_real_programs(mounts, repo, source):
    need_program("git")
    write_tree(source, {"package/__init__.py": "answer = 42\n"})
    shutil.copy(shutil.which("true"), source / "program")
    git = "git -c user.name=Test -c user.email=test@example.com -c maintenance.auto=false"
    subprocess.run(f"git init -q && git add . && {git} commit -qm one", shell=True, cwd=source, check=True)
    shown = mounts(repo.pack(source), writable=True)
    script = f"""./program && {sys.executable} -c 'import package' && git mv package renamed &&
        {git} commit -qam two && git gc -q && git fsck"""
    subprocess.run(script, shell=True, cwd=shown, check=True)
    mounts.save_and_compare(shown)


def random_operation(chooser, plain):
    """A function that does the same to any tree."""
    paths = sorted(path.relative_to(plain) for path in plain.rglob("*"))
    folders = [path for path in paths if (plain / path).is_dir() and not (plain / path).is_symlink()]
    new = chooser.choice([*folders, plain.relative_to(plain)]) / chooser.choice("abcde")
    old, folder = chooser.choice(paths or [new]), chooser.choice(folders or [new])
    data, offset = chooser.randbytes(chooser.choice([1, 5000, 90_000])), chooser.randrange(200_000)

    def write(path):
        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW)
        os.pwrite(file, data, offset)
        os.close(file)

    operations = [
        lambda top: write(top / new),
        lambda top: write(top / old),
        lambda top: os.truncate(top / old, offset),
        lambda top: os.mkdir(top / new),
        lambda top: os.mkdir(top / new),
        lambda top: os.rename(top / old, top / new),
        lambda top: os.rename(top / folder, top / new),
        lambda top: os.link(top / old, top / new, follow_symlinks=False),
        lambda top: os.symlink("nowhere", top / new),
        lambda top: os.unlink(top / old),
        lambda top: shutil.rmtree(top / folder) if offset % 3 == 0 else os.rmdir(top / folder),
        lambda top: os.chmod(top / old, offset % 0o1000),
        lambda top: os.lchown(top / old, offset, 7),
        lambda top: os.setxattr(top / old, "user.mark", data[:9]),
    ]
    return chooser.choice(operations)


def outcome(operation, top):
    try:
        return operation(top)
    except OSError as error:
        return error.errno


def timeless(top):
    return {path: {**entry._asdict(), "mtime_ns": None} for path, entry in fingerprint(top).items()}


@pytest.mark.parametrize("seed", range(int(os.environ.get("VHS_TEST_SEEDS", 3))))
def test_random_operations_agree_with_a_plain_directory(mounts, repo, source, backend, seed):
    def as_shown(top):
        # On `fuse`, links made in the mount show different inode numbers if the kernel evicts one meanwhile.
        unsure = {"first_hard_link": ""} if backend == "fuse" else {}
        return {path: entry._replace(**unsure) for path, entry in fingerprint(top).items()}

    chooser = random.Random(seed)
    for _ in range(150):
        outcome(random_operation(chooser, source), source)
    repo.pack(source, name="work")
    shown = mounts("work", writable=True)
    for _ in range(7):
        for _ in range(20):
            operation = random_operation(chooser, source)
            assert outcome(operation, shown) == outcome(operation, source)
        if chooser.random() < 0.2:
            mounts.stop_service()
            mounts("work", shown, writable=True)
        restored = mounts.restored(repo.pack(shown, name="work"))
        assert timeless(restored) == timeless(source)
        assert as_shown(shown) == as_shown(restored)
        if chooser.random() < 0.2:
            repo.unmount(shown)
            mounts("work", shown, writable=True)


def test_writes_that_race_a_save_are_in_it_or_still_unsaved(mounts, repo, source):
    chooser = random.Random(0)
    for _ in range(100):
        outcome(random_operation(chooser, source), source)
    repo.pack(source, name="work")

    def work(shown):
        for _ in range(40):
            operation = random_operation(chooser, source)
            outcome(operation, source)
            outcome(operation, shown)

    for _ in range(3):
        shown = mounts("work", writable=True)
        with ThreadPoolExecutor(1) as pool:
            working = pool.submit(work, shown)
            while not working.done():
                repo.pack(shown, name="work")
            working.result()
        try:
            repo.unmount(shown)
        except vhs.ConflictError:
            repo.pack(shown, name="work")
            repo.unmount(shown)
        assert timeless(mounts.restored("work")) == timeless(source)


def test_a_mount_inside_is_left_out_with_a_warning(mounts, repo, base, caplog):
    shown = mounts("work", writable=True)
    with tmpfs(shown / "é and space"):
        (shown / "é and space/file").write_text("elsewhere")
        saved = repo.pack(shown)
    assert saved.left_out == ("é and space",)
    assert "did not enter other mounts: é and space" in caplog.text
    assert len(repo.ls(saved, "é and space")) == 0


def test_a_lower_layer_is_saved_like_any_directory_and_is_no_place_to_mount(mounts, repo, source, backend):
    saved = repo.pack(write_tree(source, {"file": "text"}))
    mounts(saved, writable=True)
    lower = min(Path(os.environ["VHS_STATE_DIR"], "lowers").iterdir())
    if backend == "fuse":
        assert repo.cat(repo.pack(lower), "file") == b"text"
    else:  # A data layer lists nothing.
        assert not repo.ls(repo.pack(lower))
    with pytest.raises(vhs.TargetError, match="a vhs mount already"):
        repo.mount(saved, lower)
