"""--quota: a mount has a disk of its own, which fills alone and never hides or garbles what was written."""

import errno
import fcntl
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest

import vhs
from benchmarks.compare import fingerprint
from tests.faults.leftovers import loop_devices_under
from tests.support.file_systems import fill_blocks, fill_inodes, tmpfs
from tests.support.mounts import comes_true, in_own_namespace, mounts_under
from tests.support.needs import need, need_program
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs.mount import system
from vhs.mount.state import loop, quota

MIB = 1 << 20
SHUT_DOWN, WITHOUT_FLUSHING = 0x8004587D, struct.pack("I", 2)


@pytest.fixture(autouse=True)
def _loop_devices():
    need_program("mkfs.ext4")
    need(os.path.exists("/dev/loop-control"), "loop devices")


@pytest.fixture(params=["tree", "image"])
def base(request, repo, source):
    """The name of a snapshot that is mounted as a tree or as an image. Either has `file`."""
    write_tree(source, {"file": noise(8192)})
    repo.pack(source if request.param == "tree" else source / "file", name=request.param)
    return request.param


on_a_tree = pytest.mark.parametrize("base", ["tree"], indirect=True)


def saved_part(shown, base):
    return shown if base == "tree" else shown / "file"


def disk():
    """The image of the one mount that has a quota."""
    (image,) = Path(os.environ["VHS_STATE_DIR"]).glob("mounts/*/disk.img")
    return image


def fill(path):
    """Append until the disk is full, and return how many bytes that took."""
    before = path.stat().st_size
    with path.open("ab", buffering=0) as file:
        for step in (noise(64 << 10), noise(4096)):
            with pytest.raises(OSError) as refused:
                for _ in range(1000):
                    file.write(step)
            assert refused.value.errno == errno.ENOSPC
        os.fsync(file.fileno())
    return path.stat().st_size - before


def crash(mounts):
    """Cut the power of the quota's disk, so that its journal must be replayed."""
    folder = os.open(disk().with_name("disk"), os.O_RDONLY)
    fcntl.ioctl(folder, SHUT_DOWN, WITHOUT_FLUSHING)
    os.close(folder)
    reboot(mounts)


def reboot(mounts):
    mounts.reboot()
    assert comes_true(lambda: not loop_devices_under(disk().parent))


def test_a_full_mount_fails_alone_and_can_be_saved_and_unmounted(mounts, repo, base, tmp_path):
    shown, neighbour = (mounts(base, writable=True, quota="1M") for _ in range(2))
    assert 0.9 * MIB < fill(shown / "file") <= MIB
    (neighbour / "file").write_bytes(noise(MIB // 2))

    assert [(m.quota, round(m.bytes_used / MIB * 2)) for m in repo.mounts()] == [(MIB, 2), (MIB, 1)]
    with pytest.raises(vhs.ConflictError):
        repo.unmount(shown)
    mounts.save_and_compare(saved_part(shown, base))
    repo.unmount(shown)
    repo.unmount(neighbour, discard=True)
    assert not mounts_under(tmp_path)
    assert comes_true(lambda: not loop_devices_under(tmp_path))


@on_a_tree
@pytest.mark.parametrize("size", [1 << 30, 1 << 40])
def test_a_large_quota_has_its_size_and_takes_little_room(mounts, base, size):
    status = os.statvfs(mounts(base, writable=True, quota=size))
    assert size - MIB < status.f_bavail * status.f_frsize <= size
    assert status.f_favail >= size // 4096
    assert disk().stat().st_blocks * 512 < MIB + size // 100_000


@on_a_tree
def test_small_files_fill_it_and_deleting_frees_room_on_the_host_too(mounts, base):
    shown = mounts(base, writable=True, quota="8M")
    (shown / "many").mkdir()
    with pytest.raises(OSError, match="No space"):
        for number in range(3000):
            (shown / f"many/{number}").write_text("small")
    assert number > 2000
    quota.sync(str(disk().parent))
    full = disk().stat().st_blocks * 512

    shutil.rmtree(shown / "many")
    quota.sync(str(disk().parent))
    assert comes_true(lambda: disk().stat().st_blocks * 512 < full - 6 * MIB)
    assert fill(shown / "file") > 7.9 * MIB


@pytest.mark.parametrize(
    "stop", [lambda mounts: mounts.stop_service(), reboot, crash], ids=["kept", "off", "crash"]
)
def test_a_full_mount_is_recovered(mounts, repo, base, stop):
    shown = mounts(base, writable=True, quota="1M")
    fill(shown / "file")
    expected = (shown / "file").read_bytes()
    stop(mounts)
    assert [(m.state, m.unsaved, m.bytes_used > 0.9 * MIB) for m in repo.mounts()] == [
        ("stopped", True, True)
    ]
    stop(mounts)
    with pytest.raises(vhs.ConflictError, match="unsaved"):
        repo.unmount(shown)
    stop(mounts)
    with pytest.raises(vhs.ConflictError, match="another --quota"):
        mounts(base, shown, writable=True, quota="2M")

    mounts(base, shown, writable=True)
    assert mounts.last.recovered and (shown / "file").read_bytes() == expected
    assert fill(shown / "file") <= 8192
    mounts.save_and_compare(saved_part(shown, base))
    repo.unmount(shown)


def test_a_crash_before_any_write_leaves_a_mount_that_can_be_made_again(mounts, base):
    shown = mounts(base, writable=True, quota="1M")
    crash(mounts)
    assert (mounts(base, shown, writable=True, quota="1M") / "file").read_bytes() == noise(8192)


@on_a_tree
def test_a_mount_with_no_inode_left_is_recovered(mounts, base):
    shown = mounts(base, writable=True, quota="1M")
    fill_inodes(shown)
    names = set(os.listdir(shown))
    assert not os.statvfs(shown).f_favail
    reboot(mounts)
    assert set(os.listdir(mounts(base, shown, writable=True))) == names


@on_a_tree
def test_room_for_a_recovery_is_taken_back(mounts, base):
    shown = mounts(base, writable=True, quota="1M")
    fill(shown / "file")
    ballast = disk().with_name("disk") / "ballast"
    quota.make_room_to_recover(str(disk().parent))
    assert os.statvfs(shown).f_bavail >= 16 and ballast.stat().st_blocks * 512 < ballast.stat().st_size
    quota.take_room_back(str(disk().parent))
    # But for a block or two of extent trees, which ext4 borrows from its own reserve when it is full.
    assert ballast.stat().st_size - ballast.stat().st_blocks * 512 <= 2 * 4096
    assert os.statvfs(shown).f_bavail <= 2


def test_another_namespace_shares_the_one_loop_device(mounts, cli, repo, base, tmp_path):
    shown = mounts(base, writable=True, quota="1M")
    fill(shown / "file")
    expected = (shown / "file").read_bytes()
    mounts.stop_service()
    subprocess.run(["umount", "--lazy", "--no-canonicalize", shown], check=True)
    script = """
        disk=$1 python=$2 && vhs() { "$python" -m vhs "$@" --quiet; } && umount "$disk" &&
        vhs mount "$3" "$4" --writable >/dev/null && vhs pack "$4" --name saved >/dev/null &&
        stat -c %d "$disk" && vhs unmount "$4"
    """
    folder = disk().with_name("disk")
    device = folder.stat().st_dev
    done = subprocess.run(
        [*in_own_namespace(script), "sh", folder, sys.executable, base, shown],
        env={**os.environ, "VHS_REPO": repo.location},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (0, f"{device}\n"), done.stderr
    assert cli("cat", "saved", *["file"] * (base == "tree"), text=False).stdout == expected
    assert not mounts_under(tmp_path)
    assert comes_true(lambda: not loop_devices_under(tmp_path))


@on_a_tree
def test_a_disk_whose_loop_device_is_out_of_sight_gets_no_second(mounts, base, monkeypatch):
    mounts(base, writable=True, quota="1M")
    monkeypatch.setattr(loop, "_known_device", lambda file: None)
    monkeypatch.setattr(loop, "_WAIT_SECONDS", 0)
    with pytest.raises(OSError, match="in use"), loop.device_of(str(disk())):
        pass
    assert len(loop_devices_under(disk().parent)) == 1


def test_a_failed_mount_leaves_nothing(mounts, repo, base, tmp_path, monkeypatch):
    def refuse(*arguments):
        raise vhs.VhsError("refused")

    monkeypatch.setattr(system, "mount_fuse", refuse)
    with pytest.raises(vhs.VhsError, match="refused"):
        mounts(base, writable=True, quota="1M")
    assert not (mounts_under(tmp_path) or repo.mounts() or list(tmp_path.glob("state*/mounts/*")))
    assert comes_true(lambda: not loop_devices_under(tmp_path))


@on_a_tree
def test_an_ordinary_user_is_told_that_it_needs_root(mounts, base, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(vhs.UnsupportedError, match="--quota needs root"):
        quota.create(str(tmp_path), MIB)


@pytest.fixture
def ruined(mounts, base):
    """A stopped mount whose disk cannot be mounted."""
    shown = mounts(base, writable=True, quota="1M")
    (shown / "file").write_text("written")
    reboot(mounts)
    with disk().open("r+b") as image:
        image.write(bytes(4096))
    return shown


def test_a_damaged_disk_counts_as_unsaved_until_it_is_discarded(repo, ruined, caplog):
    assert [(mount.state, mount.unsaved) for mount in repo.mounts()] == [("stopped", True)]
    assert "e2fsck" in caplog.text
    with pytest.raises(vhs.DamagedError, match="e2fsck"):
        repo.unmount(ruined)
    assert disk().exists()
    repo.unmount(ruined, discard=True)
    assert not repo.mounts()


@pytest.fixture
def overflowed(mounts, repo, base, tmp_path, monkeypatch):
    """A mount with a write that succeeded, and that the host's disk then had no room for. It has room now."""
    with tmpfs(tmp_path / "host", "16m") as host:
        monkeypatch.setenv("VHS_STATE_DIR", str(host / "state"))
        shown = mounts(base, writable=True, quota="64M")
        (shown / "file").write_text("early")
        quota.sync(str(disk().parent))
        filler = fill_blocks(host / "filler")
        os.truncate(filler, filler.stat().st_size - 100_000)
        with (shown / "file").open("ab") as file:
            file.write(noise(MIB))
        with pytest.raises(OSError):
            quota.sync(str(disk().parent))  # Someone else hears of it first.
        filler.unlink()
        yield shown


def test_after_the_hosts_disk_lost_a_write_every_save_fails(repo, base, overflowed):
    before = repo.show(base).id
    for _ in range(2):
        with pytest.raises(vhs.SourceError, match=r"may be lost.*--rehash"):
            repo.pack(overflowed, name=base)
    with pytest.raises(vhs.SourceError, match="may be lost"):
        repo.unmount(overflowed, save=True)
    assert repo.show(base).id == before


def test_a_loss_is_known_after_a_reboot_and_the_rest_can_be_saved(mounts, repo, base, overflowed):
    reboot(mounts)
    mounts(base, overflowed, writable=True)
    with pytest.raises(vhs.SourceError, match="may be lost"):
        repo.pack(overflowed)
    mounts.save_and_compare(saved_part(overflowed, base), rehash=True)
    assert (overflowed / "file").read_bytes().startswith(b"early")
    repo.unmount(overflowed)


def test_a_mount_whose_disk_has_stopped_is_recovered_without_a_reboot(mounts, repo, base, overflowed):
    with pytest.raises(vhs.SourceError, match="may be lost"):
        repo.pack(overflowed)
    subprocess.run(["umount", overflowed], check=True)
    mounts(base, overflowed, writable=True)
    expected = fingerprint(saved_part(overflowed, base))
    assert_same_tree(expected, mounts.restored(repo.pack(overflowed, rehash=True)))
    assert (overflowed / "file").read_bytes().startswith(b"early")
    repo.unmount(overflowed)


def test_no_kind_of_save_passes_over_a_loss_that_was_never_reported(mounts, repo, overflowed, tmp_path):
    with pytest.raises(vhs.SourceError, match="may be lost"):
        repo.pack(overflowed, rehash=True)
    with vhs.Repository.open(tmp_path / "other", create=True) as other, pytest.raises(vhs.SourceError):
        other.pack(overflowed)


@on_a_tree
def test_what_a_stopped_disk_still_shows_can_be_saved(mounts, repo, base, overflowed, caplog):
    with pytest.raises(vhs.SourceError, match="may be lost"):
        repo.pack(overflowed)
    mounts.save_and_compare(saved_part(overflowed, base), rehash=True)
    assert "may be lost" in caplog.text
    repo.unmount(overflowed, discard=True)
