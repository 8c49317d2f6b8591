import errno
import mmap
import os
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import vhs
from tests.support.mounts import comes_true, mounts_under
from tests.support.needs import need_program
from tests.support.trees import assert_same_tree, noise, write_tree

NOBODY = 65534


def test_every_kind_of_entry(mounts, repo, source):
    write_tree(
        source, {"a/b/text": "text", "empty": "", "big": noise(3 << 20), "n" * 255: "long", "l\nf": "x"}
    )
    (source / os.fsdecode(b"\xff\xfe")).write_text("not UTF-8")
    (source / "link").symlink_to(os.fsdecode(b"a/\xff"))
    os.mkfifo(source / "fifo")
    os.mknod(source / "device", stat.S_IFBLK | 0o600, os.makedev(259, 70000))
    for name in ("big", "link", "fifo"):
        os.link(source / name, source / "a" / f"{name}-too", follow_symlinks=False)
    os.setxattr(source / "big", "user.binary", b"\0\xff" * 900)
    os.setxattr(source, "user.top", b"")
    os.chown(source / "empty", 1234, 5678)
    os.chmod(source / "empty", 0o6751)
    os.utime(source / "a/b", ns=(0, -1_500_000_000))

    shown = mounts(repo.pack(source))

    assert_same_tree(source, shown)
    assert (shown / "big").stat().st_nlink == 2
    assert (shown / "device").stat().st_rdev == os.makedev(259, 70000)
    assert not (shown / "a/missing").exists()
    with (shown / "big").open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
        assert mapped[-5000:] == noise(3 << 20)[-5000:]
    with pytest.raises(OSError, match="Read-only"):
        (shown / "new").touch()
    with pytest.raises(OSError, match="too long"):
        (shown / ("n" * 256)).stat()


def test_directories_and_files_that_span_many_pages(mounts, repo, source):
    write_tree(source, {f"wide/{number}": str(number) for number in range(6000)})
    with (source / "wide/3000").open("wb") as file:
        for piece in range(5000):
            file.seek(piece << 17)
            file.write(b"%d" % piece)
    shown = mounts(repo.pack(source))

    small = [str(number) for number in range(6000) if number != 3000]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda name: (shown / "wide" / name).read_text(), small[::7])) == small[::7]
    assert sorted(os.listdir(shown / "wide")) == sorted(os.listdir(source / "wide"))
    assert len({entry.inode() for entry in os.scandir(shown / "wide")}) == 6000
    with (shown / "wide/3000").open("rb") as file:
        assert os.pread(file.fileno(), 5, 4321 << 17) == b"4321\0"


def test_holes_are_holes(mounts, repo, source):
    with (source / "sparse").open("wb") as file:
        file.seek(1 << 30)
        file.write(noise(4096))
        file.truncate(1 << 40)
    with (mounts(repo.pack(source)) / "sparse").open("rb") as file:
        status = os.fstat(file.fileno())
        assert status.st_size == 1 << 40
        assert 0 < status.st_blocks * 512 <= 1 << 18
        assert os.lseek(file.fileno(), 0, os.SEEK_HOLE) == 0
        assert os.lseek(file.fileno(), 0, os.SEEK_DATA) == 1 << 30
        end = os.lseek(file.fileno(), 1 << 30, os.SEEK_HOLE)
        assert 4096 <= end - (1 << 30) <= 1 << 18
        with pytest.raises(OSError) as raised:
            os.lseek(file.fileno(), end, os.SEEK_DATA)
        assert raised.value.errno == errno.ENXIO
        assert os.pread(file.fileno(), 4098, (1 << 30) - 1) == b"\0" + noise(4096) + b"\0"


def test_one_file_appears_under_its_name(encrypted, mounts, repo, source):
    write_tree(source, {"disk.img": noise(200_000)})
    shown = mounts(repo.pack(source / "disk.img"))
    assert os.listdir(shown) == ["disk.img"]
    assert (shown / "disk.img").read_bytes() == noise(200_000)


def nobody_can_read(directory, name):
    # It starts inside, since the folders of pytest are closed to others.
    return not subprocess.run(
        ["cat", name], cwd=directory, user=NOBODY, group=NOBODY, extra_groups=[]
    ).returncode


@pytest.mark.parametrize("writable", [False, True])
def test_permissions_hold_for_other_users(mounts, repo, source, writable):
    need_program("setfacl")
    write_tree(source, {"open": "", "closed": "", "granted": "", "denied": ""})
    for name in ("closed", "granted"):
        (source / name).chmod(0o600)
    subprocess.run(["setfacl", "-m", f"u:{NOBODY}:r", source / "granted"], check=True)
    subprocess.run(["setfacl", "-m", f"u:{NOBODY}:-", source / "denied"], check=True)
    shown = mounts(repo.pack(source), allow_other=True, writable=writable)
    assert {name for name in os.listdir(shown) if nobody_can_read(shown, name)} == {"open", "granted"}


def test_others_are_kept_out_by_default(mounts, repo, source):
    assert not nobody_can_read(mounts(repo.pack(write_tree(source, {"open": ""}))), "open")


def test_a_damaged_frame_gives_eio_and_spares_the_rest(mounts, repo, source, tmp_path):
    data = noise(4 << 20)
    saved = repo.pack(write_tree(source, {"file": data}))
    for pack in (path for path in (tmp_path / "repo/packs").rglob("*") if path.is_file()):
        if (at := (stored := pack.read_bytes()).find(data[3 << 20 :][:32])) >= 0:
            pack.chmod(0o600)
            pack.write_bytes(stored[:at] + bytes([stored[at] ^ 1]) + stored[at + 1 :])
    with (mounts(saved) / "file").open("rb") as file:
        assert os.pread(file.fileno(), 100, 0) == data[:100]
        with pytest.raises(OSError) as raised:
            os.pread(file.fileno(), 100, 3 << 20)
    assert raised.value.errno == errno.EIO
    (log,) = tmp_path.glob("state*/host.log")
    assert comes_true(lambda: "file: a chunk" in log.read_text())


def test_a_pin_keeps_the_snapshot_through_forget_and_compaction(mounts, repo, source, tmp_path):
    repo.pack(write_tree(source, {"kept": noise(100_000, 1), "dropped": noise(3 << 20, 2)}), name="work")
    (source / "dropped").unlink()
    shown = mounts(saved := repo.pack(source, name="work"))
    packs = set((tmp_path / "repo/packs").rglob("*"))
    assert [(pin.id, pin.snapshot) for pin in repo.pin_list()] == [(mounts.last.pin, saved.id)]

    repo.name_delete("work")
    repo.gc(grace=0, thorough=True)

    assert packs - set((tmp_path / "repo/packs").rglob("*"))
    assert_same_tree(source, shown)
    repo.unmount(shown)
    assert not repo.pin_list()
    assert mounts.has_ended(repo.host_stop().pid)  # Which it refuses while it holds anything of a mount.


def test_no_pin_writes_nothing(mounts, repo, source, tmp_path):
    saved = repo.pack(write_tree(source, {"file": "text"}))
    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "repo").rglob("*")}
    shown = mounts(saved, pin=False)
    assert (shown / "file").read_text() == "text"
    repo.unmount(shown)
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "repo").rglob("*")} == before


def test_a_plain_umount_releases_the_pin(mounts, repo, source):
    subprocess.run(["umount", mounts(repo.pack(source))], check=True)
    assert comes_true(lambda: not (repo.pin_list() or repo.mounts()))
    assert mounts.has_ended(repo.host_stop().pid)


def test_a_killed_service_is_replaced(mounts, repo, source):
    shown = mounts(saved := repo.pack(write_tree(source, {"file": "text"})))
    mounts.stop_service()
    assert (mounts(saved, shown) / "file").read_text() == "text"
    assert len(repo.pin_list()) == 1


def test_a_busy_mount_stays(mounts, repo, source):
    shown = mounts(repo.pack(write_tree(source, {"file": "text"})))
    with (shown / "file").open() as file:
        with pytest.raises(vhs.VhsError, match="busy; stop the processes"):
            repo.unmount(shown)
        assert file.read() == "text"
    assert len(repo.pin_list()) == 1


def test_refusals_leave_nothing(mounts, repo, source, tmp_path):
    saved = repo.pack(write_tree(source, {"file": "text"}))
    refusals = [
        ("nothing", tmp_path / "new", vhs.NotFoundError, "no name nothing"),
        (saved, source, vhs.TargetError, "not empty"),
        (saved, source / "file", vhs.TargetError, "Not a directory"),
        (saved, tmp_path, vhs.UsageError, "would hide"),
        (saved, "", vhs.UsageError, "not a path"),
    ]
    for ref, directory, error, words in refusals:
        with pytest.raises(error, match=words):
            repo.mount(ref, directory)
    with pytest.raises(vhs.NotFoundError, match="not a vhs mount"):
        repo.unmount(source)
    for pack in (path for path in (tmp_path / "repo/packs").rglob("*") if path.is_file()):
        pack.unlink()
    with pytest.raises(vhs.DamagedError, match="is missing"):
        repo.mount(saved, tmp_path / "new")

    assert not (mounts_under(tmp_path) or repo.pin_list() or (tmp_path / "new").exists())
    assert not list(tmp_path.glob("state*/mounts/*"))
