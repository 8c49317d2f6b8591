"""Each basic command and option, as a user runs it."""

import os
import subprocess
import sys

import pytest

from tests.support.trees import assert_same_tree, noise, write_tree
from vhs.cli.main import COMMANDS, main


def test_a_session(cli, source, tmp_path):
    write_tree(source, {"src/main": "v1", ".env": "secret"})
    first = cli("pack", source, "--name", "work", "--exclude", ".env", "--tag", "turn=1=a")
    (first_id,) = first.stdout.split()
    assert "created a repository" in first.stderr and f"as work in {cli.repo}" in first.stderr

    write_tree(source, {"src/main": "v2"})
    second = cli.json("pack", source, "--name", "work", "--if-current", first_id[:8], "--strict", "--rehash")
    assert (second["parent"], second["bytes_read"], second["changed_during_read"]) == (first_id, 8, [])
    assert second["bytes_stored"] > 0

    page = cli.json("list", "--limit", "1")
    assert [item["id"] for item in page["items"]] == [second["id"]]
    assert cli("list", "--cursor", page["cursor"]).stdout.startswith(first_id[:12])
    assert cli.json("list", "--name", "work", "--tag", "turn=1=a")["items"][0]["excludes"] == [".env"]
    assert first_id in cli("show", "work").stdout
    assert cli("ls", "work", "-R").stdout.splitlines()[-1].endswith(" src/main")
    assert cli("cat", first_id, "src/main").stdout == "v1"
    assert cli.json("verify", "--read-data")["snapshots"] == 2

    assert cli("restore", "work", tmp_path / "target", "--quiet", "--sync").stderr == ""
    assert_same_tree(source, tmp_path / "target")
    write_tree(source, {"a.log": "x", "extra": "x"})
    rollback = ["restore", first_id, source, "--overwrite", "--keep", "*.log"]
    assert "remove  extra\n" in cli(*rollback, "--dry-run").stdout
    assert cli.json(*rollback, "--rehash")["removed"] == 1
    assert sorted(os.listdir(source)) == [".env", "a.log", "src"]


def test_parts_levels_bases_and_idmaps(cli, repo, source, tmp_path):
    write_tree(source, {"a=b": b"x" * 100_000, "state": "s"})
    parts = ["--part", f"disk={source}/a=b", "--part", f"state={source}/state"]
    saved = cli.json("pack", *parts, "--level", "0", "--idmap", f"7:{os.getuid()}:1", "--threads", "1")
    assert saved["bytes_stored"] > 100_000
    assert [(entry.path, entry.uid) for entry in repo.ls(saved["id"])] == [("disk", 7), ("state", 7)]
    cli("restore", saved["id"], tmp_path / "target", "--path", "state", "--idmap", f"7:{os.getuid()}:1")
    assert [(path.name, path.stat().st_uid) for path in (tmp_path / "target").iterdir()] == [
        ("state", os.getuid())
    ]
    again = cli.json(
        "pack", source / "a=b", "--base", saved["id"], env={"VHS_CACHE_DIR": str(tmp_path / "cold")}
    )
    assert again["bytes_stored"] < 2000 and again["parent"] is None


def test_which_repository(cli, tmp_path):
    assert cli.json("init").items() >= {"repository": str(cli.repo), "created": True}.items()
    assert cli.json("init")["created"] is False
    assert cli.json("--repo", tmp_path / "chosen", "init")["repository"] == str(tmp_path / "chosen")
    assert cli.json("init", env={"VHS_REPO": ""})["repository"] == os.environ["XDG_DATA_HOME"] + "/vhs"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples(command, capsys):
    assert main([command, "--help"]) == 0
    assert f"vhs {command}" in capsys.readouterr().out.partition("examples:")[2]


def test_a_closed_pipe_ends_quietly(cli, repo, source):
    saved = repo.pack(write_tree(source, {"file": noise(3 << 20)}))
    with cli.start("cat", saved.id, "file", text=False) as process:
        process.stdout.read(1)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_processes_may_race_to_create_one_repository(cli, source):
    write_tree(source, {"file": noise(100_000)})
    processes = [cli.start("pack", source, "--name", f"n{number}") for number in range(4)]
    errors = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [0] * 4, errors
    assert cli.json("verify", "--read-data")["snapshots"] == 4


@pytest.mark.parametrize(("words", "shown"), [([], True), (["--quiet"], False)])
def test_a_terminal_gets_a_bar_that_is_erased(cli, source, words, shown):
    write_tree(source, {"file": noise(1 << 20)})
    script = """if True:
        from vhs.cli import main, output
        output._BAR_DELAY_SECONDS = output._BAR_INTERVAL_SECONDS = 0
        main.run()"""
    reading, terminal = os.openpty()
    command = [sys.executable, "-c", script, "pack", source, "--repo", cli.repo, *words]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, check=True)
    os.write(terminal, b"end")
    screen = b""
    while not screen.endswith(b"end"):
        screen += os.read(reading, 1 << 16)
    os.close(terminal)
    os.close(reading)
    assert len(done.stdout) == 65
    assert (b"read [" + b"#" * 24 + b"] 100%" in screen) == (b"\r\x1b[Ksaved " in screen) == shown


def test_two_dashes_end_the_options(cli, tmp_path):
    write_tree(tmp_path / "--strict", {"-f": "text"})
    cli("pack", "--name", "work", "--", "--strict", cwd=tmp_path)
    cli("fork", "--", "work", "one", "two")
    assert cli("cat", "two", "--quiet", "--", "-f").stdout == "text"
    assert "arguments: -x;" in cli("show", "--", "work", "-x", status=2).stderr
