"""fio, npm, pip and git work in a writable tree: before a save, after it, and after a resume."""

import io
import json
import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pip
import pytest

from benchmarks.compare import fingerprint
from tests.support.needs import need_program
from tests.support.trees import assert_same_tree, noise, write_tree

# By this a mount's own Python runs the pip of the tests' one.
PIP = Path(pip.__file__).with_name("__pip-runner__.py")


@pytest.fixture
def run(tmp_path):
    """Runs a program in a directory, with none of the user's settings, and returns what it printed."""
    settings = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home"), "GIT_CONFIG_NOSYSTEM": "1"}

    def run(directory, *command):
        done = subprocess.run(command, cwd=directory, env=settings, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def live_through(backend, mounts, repo, source):
    """Mounts `source`, whose state is version 0. Each `change` makes the next, and each `check` wants one."""

    def mount(snapshot):
        place = mounts(snapshot, writable=True)
        assert [mount.backend for mount in repo.mounts()] == [backend]
        return place

    def live_through(change, check):
        place = mount(repo.pack(source))
        change(place, 1)
        check(place, 1)
        mounts.save_and_compare(place)

        change(place, 2)
        saved, shown = repo.pack(place), fingerprint(place)
        repo.unmount(place)
        place = mount(saved)
        assert_same_tree(shown, place)
        check(place, 2)

        change(place, 3)
        check(place, 3)
        mounts.save_and_compare(place)

    return live_through


def test_fio_verifies_what_it_wrote(live_through, run, source):
    need_program("fio")
    # The first two rewrite the start of a file of the snapshot, and the last makes its own.
    jobs = [
        "--name=calls --filename=called --ioengine=psync --bsrange=512-64k --fsync=16",
        "--name=mapping --filename=mapped --ioengine=mmap --bs=4k",
        "--name=new --filename=new --ioengine=mmap --bs=16k",
    ]
    original = noise(2 << 20)
    write_tree(source, {"called": original, "mapped": original})

    def fio(place, version, *options):
        shared = "--thread --rw=randwrite --size=1m --verify=pattern --verify_state_save=0"
        # Each version has other bytes, so that an earlier one's blocks do not pass.
        own = [f"--verify_pattern={version}%o", *options]
        run(place, "fio", *shared.split(), *own, *" ".join(jobs).split())

    def check(place, version):
        fio(place, version, "--verify_only")
        for name in ("called", "mapped"):
            assert (place / name).read_bytes()[1 << 20 :] == original[1 << 20 :]

    live_through(fio, check)


def npm_package(folder, version):
    manifest = {"name": "greeter", "version": f"{version}.0.0", "bin": {"greet": "bin/greet.js"}}
    files = {
        "package.json": json.dumps(manifest),
        "bin/greet.js": f"#!/usr/bin/env node\nconsole.log(require('../lib/only-{version}/word.js'))",
        f"lib/only-{version}/word.js": f"module.exports = 'version {version}'",
    }
    with tarfile.open(path := folder / f"greeter-{version}.tgz", "w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return path


def test_npm_replaces_a_package(live_through, run, source, tmp_path):
    need_program("node", "npm")
    # To replace it, npm renames this directory of the snapshot.
    installed = {"name": "greeter", "version": "0.0.0"}
    write_tree(source, {"package.json": "{}", "node_modules/greeter/package.json": json.dumps(installed)})
    write_tree(source, {"node_modules/greeter/lib/only-0/word.js": ""})

    def install(place, version):
        offline = ["--offline", "--no-audit", "--no-fund", "--no-update-notifier"]
        run(place, "npm", "install", *offline, npm_package(tmp_path, version))

    def check(place, version):
        assert run(place, place / "node_modules/.bin/greet") == f"version {version}\n"
        assert os.listdir(place / "node_modules/greeter/lib") == [f"only-{version}"]

    live_through(install, check)


def wheel_files(version):
    about = f"greeter-{version}.dist-info"
    files = {
        "greeter/__init__.py": f"from greeter.only_{version}.word import WORD",
        f"greeter/only_{version}/word.py": f"WORD = 'version {version}'",
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: greeter\nVersion: {version}\n",
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    return files | {f"{about}/RECORD": "".join(f"{name},,\n" for name in [*files, f"{about}/RECORD"])}


def test_pip_upgrades_a_package(live_through, run, source, tmp_path):
    run(source, sys.executable, "-m", "venv", "--without-pip", ".")
    (packages,) = (path.relative_to(source) for path in source.glob("lib/*/site-packages"))
    write_tree(source / packages, wheel_files(0))

    def install(place, version):
        with zipfile.ZipFile(wheel := tmp_path / f"greeter-{version}-py3-none-any.whl", "w") as archive:
            for name, text in wheel_files(version).items():
                archive.writestr(name, text)
        offline = ["--no-index", "--disable-pip-version-check"]
        run(
            place,
            place / "bin/python",
            PIP,
            "install",
            *offline,
            wheel,
        )

    def check(place, version):
        word = run(place, place / "bin/python", "-c", "import greeter; print(greeter.WORD)")
        assert word == f"version {version}\n"
        assert sorted(os.listdir(place / packages)) == ["greeter", f"greeter-{version}.dist-info"]
        assert [path.name for path in (place / packages).glob("greeter/only_*")] == [f"only_{version}"]

    live_through(install, check)


def files_of_commit(version):
    """One path is a file and a directory by turns, and one file keeps its size."""
    return {
        "unchanged": "the same in each",
        "src/same-size": f"version {version}",
        f"only-{version}/deep/file": "here alone",
        "turns/inner" if version % 2 else "turns": "a file",
    }


def test_git_checks_out_other_commits(live_through, run, source):
    need_program("git")
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    run(source, "git", "init")
    for version in (3, 2, 1, 0):
        run(source, "git", "rm", "-r", "--ignore-unmatch", ".")
        write_tree(source, files_of_commit(version))
        run(source, "git", "add", ".")
        run(source, "git", *author, "commit", "--message", str(version))
        run(source, "git", "branch", f"version-{version}")

    def check(place, version):
        assert run(place, "git", "status", "--porcelain") == ""
        run(place, "git", "fsck", "--strict")
        paths = [path for path in place.rglob("*") if path.is_file() and ".git" not in path.parts]
        assert {str(path.relative_to(place)): path.read_text() for path in paths} == files_of_commit(version)

    live_through(lambda place, version: run(place, "git", "checkout", f"version-{version}"), check)
