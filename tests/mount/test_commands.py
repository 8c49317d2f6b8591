import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import vhs
from tests.support.mounts import in_own_namespace, mounts_under
from tests.support.needs import need_program
from tests.support.trees import write_tree


def test_mount_save_and_unmount(mounts, cli, repo, source, tmp_path):
    saved = repo.pack(write_tree(source, {"file": "old"}), name="work")
    place = tmp_path / "place"
    mount = cli.json("mount", "work", "place", "--writable", cwd=tmp_path)
    mounts.watch(mount["pid"])
    assert (mount["id"], mount["directory"], mount["writable"]) == (saved.id, str(place), True)
    assert "already" in cli("mount", "work", place, status=1).stderr
    assert str(place) in cli("pin", "list").stdout

    (place / "file").write_text("newer")
    assert "--discard" in cli("unmount", place, status=4).stderr
    assert cli.json("pack", place, "--name", "work")["bytes_read"] == 5
    cli("unmount", place, env={"VHS_REPO": str(tmp_path / "another")})

    assert cli("cat", "work", "file").stdout == "newer"
    assert cli.json("pin", "list") == {"items": [], "cursor": None}
    assert not mounts_under(tmp_path)
    cli("unmount", place, status=3)


def test_deleting_a_pin(mounts, cli, repo, source):
    shown = mounts(repo.pack(source))
    cli("pin", "delete", "../x", status=2)
    assert cli.json("pin", "delete", mounts.last.pin[:8])["id"] == mounts.last.pin
    cli("pin", "delete", mounts.last.pin, status=3)
    cli("unmount", shown)


@pytest.mark.parametrize(
    ("restriction", "remedy"),
    [
        (
            [*in_own_namespace('mount -t tmpfs none /dev && mknod /dev/null c 1 3 && exec "$@"'), "sh"],
            "--device /dev/fuse",
        ),
        (["setpriv", "--bounding-set=-sys_admin"], "--cap-add SYS_ADMIN"),
    ],
)
def test_without_fuse_or_rights_the_remedy_is_named(mounts, repo, source, tmp_path, restriction, remedy):
    need_program(restriction[0])
    command = [sys.executable, "-m", "vhs", "mount", repo.pack(source).id, tmp_path / "place"]
    done = subprocess.run(
        [*restriction, *command],
        env={**os.environ, "VHS_REPO": repo.location},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert remedy in done.stderr
    assert not repo.pin_list()


ORDINARY_USER = """
    mount -t tmpfs none /mnt && mknod -m 666 /mnt/fuse c 10 229 && mount --bind /mnt/fuse /dev/fuse &&
    exec setpriv --reuid=65534 --regid=65534 --clear-groups env "$@"
"""
SESSION = """
    python=$1 && cd && vhs() { "$python" -m vhs "$@" --quiet; }
    trap 'fusermount3 -quz shown || true' EXIT
    mkdir tree && echo old > tree/file && chmod 644 tree/file
    vhs mount "$(vhs pack tree)" shown && cat shown/file && ! test -x shown/file && vhs unmount shown
    vhs mount "$(vhs pack tree/file)" shown --writable && echo new >> shown/file
    vhs cat "$(vhs pack shown)" && vhs unmount shown
    vhs mount "$(vhs pack tree)" shown --writable 2>&1 || ! grep vhs: /proc/self/mounts | grep /mnt/
    vhs host stop
"""


def test_an_ordinary_user_mounts_through_fusermount(mounts):
    """In a mount namespace of its own, where /dev/fuse is open to all, as on most hosts."""
    need_program("fusermount3", "unshare", "setpriv")

    def as_user(*command):
        words = ["timeout", "100", *in_own_namespace(ORDINARY_USER), "sh", *command]
        libraries = f"{Path(vhs.__file__).parents[1]}:{sysconfig.get_path('platlib')}"
        settings = {"HOME": "/mnt", "PATH": "/usr/bin:/usr/sbin:/bin:/sbin", "PYTHONPATH": libraries}
        return subprocess.run(words, cwd="/", env=settings, capture_output=True, text=True)

    usable = [
        path
        for path in (sys.executable, "python3")
        if not as_user(path, "-c", "from vhs import Repository").returncode
    ]
    if not usable:
        pytest.skip("other users cannot read this Python or this checkout")
    done = as_user("sh", "-ec", SESSION, "sh", usable[0])
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("old\nold\nnew\n")
    assert "needs root" in done.stdout
