import os
import subprocess
import sys

import pytest

from tests.support.mounts import mounts_under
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
            ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /dev && exec "$@"', "sh"],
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
