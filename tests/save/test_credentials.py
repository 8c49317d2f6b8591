"""A save says when it brings in a well-known credential file, and only then."""

import os
from pathlib import Path

import pytest

import vhs
from tests.support.trees import write_tree
from vhs.save.credentials import CREDENTIAL_FILES


@pytest.mark.parametrize("folder", ["", "home/agent/"])
def test_every_listed_file_is_noticed_at_any_depth(repo, source, folder):
    paths = sorted(folder + path for path in CREDENTIAL_FILES)
    write_tree(source, dict.fromkeys([*paths, "other"], "secret"))
    assert list(repo.pack(source).new_credentials) == paths


def test_the_manual_has_the_whole_list():
    manual = (Path(__file__).parents[2] / "docs/secrets.md").read_text()
    assert [path for path in CREDENTIAL_FILES if f"`{path}`" not in manual] == []


def test_lookalikes_raise_no_alarm(repo, source, caplog):
    lookalikes = [
        *(".env.example", "prod.env", "a/x.env", ".env/bin/python", "credentials", "my.aws/credentials"),
        *(".aws/config", ".aws/old/credentials", ".ssh/id_rsa.pub", "fixtures/id_rsa", ".git/config"),
        *("etc/ssl/certs/ca-certificates.crt", "certifi/cacert.pem", "etc/shadow", ".npmrc"),
    ]
    write_tree(source, {**dict.fromkeys(lookalikes, "text"), ".netrc": ""})
    (source / ".pgpass").symlink_to("/run/secrets/pgpass")
    assert repo.pack(source).new_credentials == ()
    assert not caplog.records


@pytest.mark.parametrize("rehash", [False, True])
def test_a_file_is_reported_again_only_when_its_bytes_or_path_change(repo, source, rehash):
    def save():
        return repo.pack(source, name="agent", rehash=rehash).new_credentials

    write_tree(source, {".env": "A=1", ".netrc": "password one"})
    assert save() == (".env", ".netrc")
    assert save() == ()
    os.chmod(source / ".env", 0o600)
    write_tree(source, {".netrc": "password one"})
    assert save() == ()
    write_tree(source, {".env": "A=2"})
    assert save() == (".env",)
    (source / ".netrc").rename(source / ".pgpass")
    assert save() == (".pgpass",)


def test_a_secret_in_an_unrelated_snapshot_does_not_silence_it(repo, tmp_path):
    for name in ("one", "two"):
        assert repo.pack(write_tree(tmp_path / name, {".env": "A=1"}), name=name).new_credentials == (".env",)
    assert repo.pack(write_tree(tmp_path / "three", {".env": "A=1"}), base="one").new_credentials == ()


def test_excluded_files_are_not_reported_and_a_lone_one_is(repo, source):
    write_tree(source, {".env": "A=1"})
    assert repo.pack(source, exclude=".env").new_credentials == ()
    assert repo.pack(source / ".env").new_credentials == (".env",)


def test_a_snapshot_that_a_conflict_keeps_is_reported(repo, source, caplog):
    repo.pack(source, name="agent")
    with pytest.raises(vhs.ConflictError):
        repo.pack(write_tree(source, {".env": "A=1"}), name="agent", if_current="0" * 64)
    assert "credentials: .env;" in caplog.text


def test_the_command_warns_even_when_quiet_and_never_shows_the_secret(cli, source):
    done = cli("pack", write_tree(source, {"app/.env": "TOKEN=hunter2"}), "--quiet", "--json")
    assert "warning: saved what may be credentials: app/.env;" in done.stderr
    assert '"new_credentials": ["app/.env"]' in done.stdout
    assert "hunter2" not in done.stdout + done.stderr


@pytest.mark.parametrize("archive", ["out.tar", "out.vhs"])
def test_an_import_warns_once_as_well(repo, source, tmp_path, caplog, archive):
    repo.export(
        repo.pack(write_tree(source, {"root/.ssh/id_rsa": "key", "other": "text"})), tmp_path / archive
    )
    caplog.clear()
    with vhs.Repository.open(tmp_path / "other", create=True) as other:
        found = [other.import_(tmp_path / archive, name="base").new_credentials for _ in range(2)]
    assert found == [("root/.ssh/id_rsa",), ()]
    assert caplog.text.count("credentials: root/.ssh/id_rsa;") == 1
