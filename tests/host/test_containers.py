"""A real container on a mount."""

import json
import os
import shutil
import subprocess

from tests.support.needs import need_program
from tests.support.services import install, server_after
from tests.support.trees import noise, write_tree

# Each line names a file that has not been read yet, so its bytes must come from the server.
SCRIPT = "while read name; do busybox cp /data/$name /copy-$name && busybox cat /copy-$name; done"


def test_a_container_runs_on_through_a_kill_and_an_upgrade(mounts, repo, source, cli, tmp_path):
    need_program("runc", "busybox")
    lines = {name: f"{noise(2000, n).hex()}\n" for n, name in enumerate(["first", "killed", "upgraded"])}
    write_tree(source, {f"data/{name}": line for name, line in lines.items()})
    for folder in ("bin", "proc", "dev"):
        (source / folder).mkdir()
    shutil.copy(shutil.which("busybox"), source / "bin")
    root = mounts(repo.pack(source), writable=True)
    config = {
        "ociVersion": "1.0.2",
        "root": {"path": str(root)},
        "process": {"args": ["busybox", "sh", "-c", SCRIPT], "cwd": "/", "env": ["PATH=/bin"]},
        "mounts": [
            {"destination": f"/{at}", "type": kind} for at, kind in (("proc", "proc"), ("dev", "tmpfs"))
        ],
        "linux": {"namespaces": [{"type": kind} for kind in ("pid", "mount", "network", "ipc", "uts")]},
    }
    bundle = write_tree(tmp_path / "bundle", {"config.json": json.dumps(config)})
    runc, name = ["runc", "--root", tmp_path / "runc"], f"vhs-test-{os.getpid()}"

    def assert_copies(file):
        print(file, file=container.stdin, flush=True)
        assert container.stdout.readline() == lines[file]

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*runc, "run", "--bundle", bundle, name], **pipes) as container:
        try:
            assert_copies("first")
            mounts.kill(mounts.last.pid)
            assert_copies("killed")
            server_after(mounts.last.pid)
            assert cli.json("host", "restart", **install(tmp_path / "new", "99.0"))["version"] == "99.0"
            assert_copies("upgraded")
            container.stdin.close()
            assert container.wait() == 0
        finally:
            subprocess.run([*runc, "delete", "--force", name], check=False)

    saved = repo.pack(root)
    assert {name: repo.cat(saved, f"copy-{name}").decode() for name in lines} == lines
    repo.unmount(root)
