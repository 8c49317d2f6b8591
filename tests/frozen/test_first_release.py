"""Hosts upgrade one at a time, so vhs 1.0 itself must work on a repository that this version has written to.

vhs-1.0.0.tar.xz is `git archive` of that release's package.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.needs import need_program
from tests.support.trees import write_tree


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    need_program("tar", "xz", "gcc")
    top = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-xf", Path(__file__).with_name("vhs-1.0.0.tar.xz")], cwd=top, check=True)
    build = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    subprocess.run(build, cwd=top, env={**os.environ, "CFLAGS": "-O0"}, check=True, capture_output=True)
    return top


@pytest.fixture(params=["plain", "encrypted"])
def protection(request):
    return request.getfixturevalue("encrypted") if request.param == "encrypted" else None


def test_it_opens_saves_to_and_collects_merges_configs_and_purges(
    protection, release, repo, source, tmp_path
):
    def old(*words):
        env = {**os.environ, "VHS_REPO": repo.location, "VHS_CACHE_DIR": str(tmp_path / "old-cache")}
        done = subprocess.run(
            [sys.executable, "-m", "vhs", *words, "--json"], cwd=release, env=env, capture_output=True
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    repo.pack(write_tree(source, {"text": "1\n2\n3\n", ".env": "secret"}), name="main", env={"A": "1"})
    repo.fork("main", "left", "right", env={"B": "2"})
    for name, text in (("left", "one\n2\n3\n"), ("right", "1\n2\nthree\n")):
        with repo.edit(name=name) as edit:
            edit.write("text", text)
            edit.graft(name, "main:text")
    forgotten = repo.merge("left", "right", name="left")
    repo.rebase("left", onto=repo.edit(name="main", mkdir="new"), name="left")
    repo.forget(forgotten)
    repo.purge(".env")
    before = repo.list()

    assert "config" not in old("show", "left")
    assert [item["id"] for item in old("list")["items"]] == [each.id for each in before]
    old("tree")
    old("restore", "left", top := tmp_path / "restored")
    assert (top / "text").read_text() == "one\n2\nthree\n"
    old("fork", "left", "by-old")
    old("pack", write_tree(top, {"added": "by 1.0"}), "--name", "left")
    assert old("gc", "--thorough")["packs_deleted"]
    old("verify", "--read-data")

    assert [(each, each.config) for each in repo.list().items[1:]] == [(each, each.config) for each in before]
    assert repo.show("by-old").config == {"env": {"A": "1", "B": "2"}}
    assert repo.cat(repo.merge("main", "left"), "added") == b"by 1.0"
    repo.verify(read_data=True)
