"""Bad input gives one line and the right exit status."""

import os
import signal
import subprocess
import sys

import pytest
from xxhash import xxh3_64_intdigest

from tests.support import file_systems
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs.cli.main import main


@pytest.fixture
def fails(repo, source, tmp_path, monkeypatch, capsys):
    repo.pack(write_tree(source, {"file": noise(5000)}), name="work")
    monkeypatch.setenv("VHS_REPO", repo.location)
    monkeypatch.chdir(tmp_path)

    def run(words, status, cause):
        assert main(words.split(" ")) == status
        out, error = capsys.readouterr()
        assert error.startswith("vhs: ") and error[:-1].isprintable() and cause in error, error
        return out

    return run


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("pack missing --repo new", 3, "missing"),
        ("pack new\n\x1bline", 3, "new\\n\\x1bline"),
        ("pack", 2, "source"),
        ("pack source --tag x --repo new", 2, "--tag"),
        ("pack source --level 99 --repo new", 2, "level"),
        ("pack source --threads 0", 2, "threads"),
        ("pack source --name deadbeef", 2, "snapshot ID"),
        ("pack source --nonsense", 2, "--nonsense"),
        ("pack source \x1b[31m", 2, "unrecognized"),
        ("pack --part a=source --part a=repo", 2, "two different"),
        ("pack source --repo source", 3, "not a vhs repository"),
        ("pack source --repo source/file", 2, "source/file"),
        ("pack source --repo ftp://host/new", 2, "ftp"),
        ("list --repo new", 3, "no repository"),
        ("list --repo new\x1b", 3, "no repository"),
        ("list --repo source", 3, "not a vhs repository"),
        ("list --limit 0", 2, "limit"),
        ("restore nobody new", 3, "nobody"),
        ("restore abcdef new", 3, "abcdef"),
        ("restore work source", 1, "--overwrite"),
        ("restore work source/file/new", 1, "Not a directory"),
        ("restore work new --path missing", 3, "missing"),
        ("restore work", 2, "TARGET"),
        ("cat work", 2, "directory"),
        ("ls work missing", 3, "missing"),
        ("verify nobody", 3, "nobody"),
        ("nonsense", 2, "not a command"),
    ],
    ids=ascii,
)
def test_one_line(fails, tmp_path, words, status, cause):
    assert fails(words, status, cause) == ""
    assert sorted(os.listdir(tmp_path)) == ["repo", "source"] and os.listdir(tmp_path / "source") == ["file"]


def test_a_conflict_prints_the_kept_snapshot(fails, repo):
    kept = fails("pack source --name work --if-current abcdef", 4, "was kept")
    assert repo.show(kept.strip()).id != repo.show("work").id


def test_a_newer_format(fails, tmp_path):
    config = tmp_path / "repo/config"
    body = bytearray(config.read_bytes()[:-8])
    body[4] += 1
    config.chmod(0o600)
    config.write_bytes(body + xxh3_64_intdigest(body).to_bytes(8, "little"))
    for words in ("list", "pack source", "init"):
        fails(words, 1, "upgrade")


def test_damaged_data(fails, tmp_path):
    (pack,) = (tmp_path / "repo/packs").glob("[0-9a-f]*")
    pack.chmod(0o600)
    pack.write_bytes(pack.read_bytes().replace(noise(5000)[:9], b"different"))
    fails("restore work new", 1, "file")
    assert fails("cat work file", 1, "damaged") == ""
    assert "  file\n" in fails("verify --read-data", 1, "damaged snapshots")


def test_a_read_only_repository_can_be_read(fails, cli, source, tmp_path):
    with file_systems.mounted(tmp_path / "view", "-o", "bind,ro", tmp_path / "repo"):
        fails("pack source --repo view", 1, "Read-only")
        for words in ("list", "verify --read-data", "restore work target"):
            assert main([*words.split(), "--repo", "view"]) == 0
    assert_same_tree(source, tmp_path / "target")


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_output_to_a_disk_that_fills_up_is_a_failure(fails, cli, tmp_path, unbuffered):
    with file_systems.tmpfs(tmp_path / "small", "4k") as top, open(top / "out", "w") as out:
        for words in (["cat", "work", "file"], ["list"]):
            done = cli(*words, stdout=out, status=1, env={"PYTHONUNBUFFERED": unbuffered})
            assert done.stderr.count("\n") == 1 and "No space" in done.stderr


def test_an_interrupt(repo, source):
    script = """if True:
        import signal
        from vhs.cli import main, output
        signal.signal(signal.SIGINT, signal.default_int_handler)
        output.Console.progress = lambda _: lambda now: now.done > 9 and signal.raise_signal(signal.SIGINT)
        main.run()"""
    write_tree(source, {"file": noise(1 << 20)})
    command = [sys.executable, "-c", script, "pack", source, "--repo", repo.location]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (128 + signal.SIGINT, "", "vhs: interrupted\n")
    assert len(repo.list()) == 0
