"""Which key opens which repository, and how keys and encrypted repositories are made."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import vhs
from tests.support.keys import write_key
from tests.support.trees import assert_same_tree, write_tree
from vhs.format import wire
from vhs.format.config import Config
from vhs.store.local import LocalStore


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_init_writes_a_private_key_once(cli, source, tmp_path, monkeypatch):
    key_file = tmp_path / "new/folder/key"
    monkeypatch.setenv("VHS_KEY_FILE", str(key_file))
    made = cli("init", "--encrypt")
    key = key_file.read_text()
    assert "keep a copy" in made.stderr and key.strip() not in made.stderr
    assert (key_file.stat().st_mode & 0o777, os.listdir(key_file.parent)) == (0o600, ["key"])
    assert cli.json("init", "--encrypt") == {"repository": str(cli.repo), "created": False, "encrypted": True}
    assert key_file.read_text() == key

    cli("pack", write_tree(source, {"file": "content"}), "--name", "agent")
    cli("restore", "agent", tmp_path / "out")
    assert_same_tree(source, tmp_path / "out")


def test_init_needs_a_place_for_the_key_outside_the_repository(cli):
    assert "VHS_KEY_FILE" in cli("init", "--encrypt", status=2).stderr
    inside = {"VHS_KEY_FILE": str(cli.repo / "key")}
    assert "inside" in cli("init", "--encrypt", env=inside, status=2).stderr
    assert not cli.repo.exists()


def test_init_writes_no_key_for_a_repository_that_exists(repo, tmp_path):
    with pytest.raises(vhs.EncryptionKeyError, match="a new key"):
        vhs.Repository.init(repo.location, encrypt=True, key_file=tmp_path / "key")
    assert not (tmp_path / "key").exists()


def test_a_wrong_or_missing_key_changes_nothing(encrypted, repo, cli, source, tmp_path):
    before = files_in(cli.repo)
    for path, message in [("", "is encrypted"), (write_key(tmp_path / "other"), "not the key")]:
        for command in (["pack", source], ["list"], ["init"]):
            failed = cli(*command, env={"VHS_KEY_FILE": str(path)}, status=1)
            assert message in failed.stderr and failed.stderr.count("\n") == 1
    assert files_in(cli.repo) == before


@pytest.mark.parametrize(
    "content", [b"", b"correct horse battery staple", b"ab" * 31, b"ab" * 33, b"\xff" * 32]
)
def test_a_bad_key_file_is_refused_and_not_shown(tmp_path, content):
    (tmp_path / "key").write_bytes(content)
    with pytest.raises(vhs.EncryptionKeyError, match="64 hexadecimal digits") as raised:
        vhs.Repository.init(tmp_path / "repo", encrypt=True, key_file=tmp_path / "key")
    assert "horse" not in str(raised.value) and raised.value.__context__ is None
    assert (tmp_path / "key").read_bytes() == content and not (tmp_path / "repo").exists()


@pytest.mark.parametrize("name", ["missing", "."])
def test_an_unreadable_key_file_never_makes_a_plain_repository(cli, source, tmp_path, name):
    assert "key file" in cli("pack", source, env={"VHS_KEY_FILE": str(tmp_path / name)}, status=1).stderr
    assert not cli.repo.exists()


@pytest.mark.parametrize(
    "keys",
    [{"key": b"short"}, {"key": "a" * 32}, {"key": True}, {"key": b""}, {"key": bytes(32), "key_file": "k"}],
)
def test_bad_key_arguments(tmp_path, keys):
    with pytest.raises(vhs.UsageError):
        vhs.Repository.open(tmp_path / "repo", create=True, **keys)
    assert not (tmp_path / "repo").exists()


def test_each_repository_has_its_own_key(encrypted, source, tmp_path):
    write_tree(source, {"file": "content"})
    choices = [{}, {"key": os.urandom(32)}, {"key_file": write_key(tmp_path / "key")}, {"key": False}]
    for number, keys in enumerate(choices):
        with vhs.Repository.open(tmp_path / str(number), create=True, **keys) as repo:
            assert repo.encrypted == (keys != {"key": False})
            repo.pack(source, name="agent")
    for number, own in enumerate(choices):
        for keys in choices:
            if keys is own:
                with vhs.Repository.open(tmp_path / str(number), **keys) as repo:
                    assert repo.show("agent").open("file").read() == b"content"
            else:
                with pytest.raises(vhs.EncryptionKeyError):
                    vhs.Repository.open(tmp_path / str(number), create=True, **keys)


def test_a_downgraded_config_is_refused(encrypted, repo, tmp_path):
    path = tmp_path / "repo/config"
    config = Config.decode(path.read_bytes(), "config")
    path.write_bytes(config.replace(wrapped_key=None).encode())
    with pytest.raises(vhs.EncryptionKeyError, match="not encrypted"):
        vhs.Repository.open(repo.location, create=True)
    path.write_bytes(wire.wrap(b"VHSC", config.id + wire.string(config.wrapped_key)))
    with pytest.raises(vhs.DamagedError):
        vhs.Repository.open(repo.location, key=False)
    path.write_bytes(config.replace(id=bytes(16)).encode())
    with pytest.raises(vhs.EncryptionKeyError):
        vhs.Repository.open(repo.location)


def test_racing_inits_agree_on_one_key(source, tmp_path):
    def make_and_save(number):
        with vhs.Repository.init(tmp_path / "repo", encrypt=True, key_file=tmp_path / "key") as repo:
            repo.pack(source, name=f"agent-{number}")
            return repo.created

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(make_and_save, range(6))) == 1
    with vhs.Repository.open(tmp_path / "repo", key_file=tmp_path / "key") as repo:
        assert repo.verify(read_data=True).snapshots == 6


@pytest.mark.parametrize("step", ["config", "gc"])
@pytest.mark.parametrize("rival_key", [b"k" * 32, b"r" * 32, False], ids=["same", "other", "plain"])
def test_a_rival_at_each_step_of_creation(source, tmp_path, monkeypatch, step, rival_key):
    saved = []

    def save(key):
        try:
            with vhs.Repository.open(tmp_path / "repo", create=True, key=key) as repo:
                repo.pack(source)
                saved.append(key)
        except vhs.EncryptionKeyError:
            pass

    def swap_after_rival(store, key, *rest):
        if key == step:
            monkeypatch.setattr(LocalStore, "swap", swap)
            save(rival_key)
        return swap(store, key, *rest)

    swap = LocalStore.swap
    monkeypatch.setattr(LocalStore, "swap", swap_after_rival)
    save(b"k" * 32)

    winner = rival_key if step == "config" else b"k" * 32
    assert saved == [winner] * (2 if rival_key == b"k" * 32 else 1)
    with vhs.Repository.open(tmp_path / "repo", key=winner) as repo:
        assert repo.verify(read_data=True).snapshots == len(saved)


def test_only_encryption_needs_the_extra(source, tmp_path):
    def vhs_without_it(*words, **env):
        program = "import sys; sys.modules['cryptography'] = None; from vhs.cli.main import run; run()"
        command = [sys.executable, "-c", program, *words]
        return subprocess.run(command, env={**os.environ, **env}, capture_output=True, text=True)

    assert vhs_without_it("pack", source).returncode == 0
    failed = vhs_without_it("init", "--encrypt", "--repo", tmp_path / "r", VHS_KEY_FILE=str(tmp_path / "key"))
    assert failed.returncode == 1 and "vhs-snapshot[encrypt]" in failed.stderr
    assert not (tmp_path / "r").exists()


def test_the_key_file_is_neither_saved_nor_rolled_away(source, tmp_path):
    write_tree(source, {"file": "content"})
    with vhs.Repository.open(tmp_path / "repo", create=True, key=b"k" * 32) as repo:
        before = repo.pack(source)
        in_its_place = repo.pack(write_tree(source, {".config/key": "something else"}))
    key_file = write_tree(source, {".config/key": (b"k" * 32).hex()}) / ".config/key"

    with vhs.Repository.open(tmp_path / "repo", key_file=key_file) as repo:
        saved = repo.pack(source)
        assert saved.left_out == (".config/key",)
        with pytest.raises(vhs.NotFoundError):
            saved.open(".config/key")
        repo.restore(before, source, overwrite=True)
        for snapshot, target in [(in_its_place, source), (repo.pack(source / "file"), key_file)]:
            with pytest.raises(vhs.TargetError, match="key file"):
                repo.restore(snapshot, target, overwrite=True)
    assert key_file.read_text() == (b"k" * 32).hex()
