"""`python -m tests.frozen.make_mount_fixture`, as root: write this version's stopped mounts, once.

The tar holds a repository and a state folder, as a host has them after a reboot. Like the other fixtures,
that of a released version is never made again.
"""

import os
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import vhs
from tests.support.mounts import Mounts
from tests.support.trees import write_tree

FOLDER = Path(__file__).with_name("mounts")


# Each name, with the backend and the options that it is mounted with.
TREES = {
    "tree": ("erofs", {}),
    "sibling": ("erofs", {}),
    "view": ("fuse", {}),
    "quota": ("erofs", {"quota": "1M"}),
    "drive": ("erofs", {"exclusive": True, "save_every": "1h"}),
}
IMAGES = {"image": {}, "guest": {"read_only": "memory"}}


def work_in_tree(repo, tree):
    (tree / "folder/edited").write_text("saved")
    repo.pack(tree, name=tree.name)
    (tree / "linked").write_text("unsaved")
    (tree / "folder/renamed").rename(tree / "renamed")
    (tree / "folder").rename(tree / "moved")
    (tree / "deleted").unlink()


def work_in_image(repo, image):
    with (image / "disk").open("r+b", buffering=0) as file:
        os.pwrite(file.fileno(), b"saved", 0)
        repo.pack(image, name=image.name)
        os.pwrite(file.fileno(), b"unsaved", 10_000)


def make(top):
    os.environ["VHS_STATE_DIR"] = str(top / "state")
    names = ("linked", "folder/edited", "folder/renamed", "deleted")
    source = write_tree(top / "source", {name: f"old {name}" for name in names})
    os.link(source / "linked", source / "folder/alias")
    write_tree(top, {"disk": b"o" * 20_000, "memory": b"m" * 20_000})
    with (
        vhs.Repository.open(top / "repo", create=True, cache_dir=top / "cache") as repo,
        Mounts(repo, top) as mounts,
        mock.patch("os.uname", return_value=mock.Mock(nodename="host-1", release=os.uname().release)),
    ):
        repo.fork(repo.pack(source), *TREES.keys() - {"sibling"})
        repo.pack(write_tree(source, {"deleted": "only in the delta"}), name="sibling")
        repo.pack(top / "disk", name="image")
        repo.pack(parts={"disk": top / "disk", "memory": top / "memory"}, name="guest")
        for name, (backend, options) in TREES.items():
            os.environ["VHS_MOUNT_BACKEND"] = backend
            work_in_tree(repo, mounts(name, top / name, writable=True, **options))
        for name, options in IMAGES.items():
            work_in_image(repo, mounts(name, top / name, writable=True, **options))
        assert len(list(top.glob("state/mounts/*/delta.erofs"))) == 1
        mounts.reboot()
    os.sync()
    (mark,) = top.glob("state/.mount-index/complete-*")
    mark.rename(mark.with_name("complete-in-an-earlier-boot"))
    with open(FOLDER / f"{vhs.__version__}.tar.xz", "xb") as file:
        command = ["tar", "--xattrs", "--sparse", "--format=pax", "--exclude=host.*", "-cJ", "-C", top]
        subprocess.run([*command, "repo", "state"], stdout=file, check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="vhs-") as folder:
        make(Path(folder))
