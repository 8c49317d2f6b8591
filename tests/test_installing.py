"""Each way to install gives a working `vhs` outside the checkout. `make test-wheel` has the wheel."""

import json
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.mounts import Mounts
from tests.support.needs import need_program, need_root
from tests.support.trees import assert_same_tree, noise, write_tree

CHECKOUT = Path(__file__).parents[1]


def run(*command, **settings):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_"))}
    env["CFLAGS"] = "-g0"  # Builds sooner.
    done = subprocess.run(command, env=env, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The files that git has or would add, as they are now, in a repository of their own."""
    need_program("git")
    top = tmp_path_factory.mktemp("clone")
    listing = [
        "git",
        "-c",
        "safe.directory=*",
        "ls-files",
        "-z",
        "--cached",
        "--others",
        "--exclude-standard",
    ]
    for name in run(*listing, cwd=CHECKOUT).split("\0"):
        if (CHECKOUT / name).is_file():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, top / name)
    run("git", "init", "-q", cwd=top)
    run("git", "add", ".", cwd=top)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    run("git", *author, "commit", "-q", "--no-verify", "-m", "All", cwd=top)
    return top


def built(clone, kind, folder):
    run(sys.executable, "-m", "build", "--no-isolation", f"--{kind}", "--outdir", folder, clone)
    (product,) = folder.iterdir()
    return product


@pytest.mark.parametrize("kind", ["sdist", "git"])
def test_install_pack_restore_and_mount(clone, repo, source, tmp_path, monkeypatch, kind):
    requirement = f"git+file://{clone}" if kind == "git" else built(clone, kind, tmp_path / "dist")
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    # Lends pip and the dependencies. Their own .pth files are not run, so an editable vhs stays out.
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    (packages / "lent.pth").write_text("\n".join(site.getsitepackages()))
    python, command = home / "bin/python", home / "bin/vhs"
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--no-compile"]
    run(python, "-m", "pip", "install", "--ignore-installed", *offline, requirement, cwd=tmp_path)

    core = run(python, "-c", "from vhs import _core; print(_core.__file__)", cwd=tmp_path)
    assert Path(core.strip()).parent == packages / "vhs"
    shipped = {path.relative_to(packages) for path in (packages / "vhs").rglob("*")}
    assert {
        path.relative_to(clone) for path in (clone / "vhs").rglob("*.py*") if path.suffix != ".pyc"
    } <= shipped
    assert Path("vhs/py.typed") in shipped and not (packages / "tests").exists()

    monkeypatch.setenv("VHS_REPO", repo.location)
    write_tree(source, {"folder/file": noise(300_000)})
    run(command, "pack", source, "--name", "work", cwd=tmp_path)
    run(command, "restore", "work", "target", cwd=tmp_path)
    assert_same_tree(source, tmp_path / "target")

    need_root()
    with Mounts(repo, tmp_path) as mounts:
        mounts.watch(
            json.loads(run(command, "mount", "work", "mount", "--writable", "--json", cwd=tmp_path))["pid"]
        )
        assert (tmp_path / "mount/folder/file").read_bytes() == noise(300_000)
        run(command, "unmount", "mount", cwd=tmp_path)
