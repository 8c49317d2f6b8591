import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import vhs
from vhs.errors import UsageError
from vhs.format.config import Config
from vhs.store import open_store
from vhs.store.location import URL_STORES
from vhs.store.memory import MemoryStore


def test_a_path_becomes_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert open_store("a/b").location == str(tmp_path / "a/b")
    assert open_store("./odd://name").location == str(tmp_path / "odd:/name")


def test_two_paths_to_one_folder_have_one_identity(tmp_path):
    (tmp_path / "link").symlink_to("real")
    assert open_store(str(tmp_path / "link")).identity == open_store(str(tmp_path / "real")).identity


@pytest.mark.parametrize(
    "location",
    [
        "",
        "a\0b",
        "gs://bucket",
        "https://user:hunter2@host/bucket",
        "s3://",
        "s3:///prefix",
        "s3://key:hunter2@bucket/prefix",
        "s3://bucket/a/../b",
        "s3://bucket/a//b",
        "s3://bucket/a\nb",
    ],
)
def test_a_malformed_location_is_a_usage_error(location, s3_url):
    with pytest.raises(UsageError) as caught:
        open_store(location)
    assert "hunter2" not in str(caught.value)


def test_a_new_scheme_needs_one_entry(monkeypatch):
    store = MemoryStore()
    monkeypatch.setitem(URL_STORES, "memory", lambda url: store)
    assert open_store("Memory://here") is store


def test_the_local_store_imports_nothing_slow(tmp_path):
    program = (
        "import sys; before = set(sys.modules); from vhs.store import open_store;"
        "store = open_store(sys.argv[1]); store.prepare(); store.put('a/b', [b'x']); store.read('a/b');"
        "print(*set(sys.modules) - before)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True).split()
    slow = {"botocore", "dataclasses", "hashlib", "logging", "pathlib", "shutil", "tempfile", "uuid"}
    assert "vhs.store.local.store" in loaded
    assert slow.isdisjoint(loaded)


MISTAKES = {
    "s3:bucket/x": "like a URL",
    "s3:/bucket/x": "like a URL",
    "S3:/bucket": "like a URL",
    "s3//bucket/x": "like a URL",
    "s3;//bucket/x": "like a URL",
    "s3:\\\\bucket\\x": "like a URL",
    "s3:https://key:hunter2@host/bucket": "not a kind",
    "gs:bucket": "like a URL",
    "https:/key:hunter2@host/bucket": "like a URL",
    "me@host:/srv/snapshots": "like a URL",
    "file:/srv/snapshots": "like a URL",
    "file:///srv/snapshots": "the path alone",
    "https://host/bucket": "AWS_ENDPOINT_URL",
    " /srv/snapshots": "starts with white space",
    " s3://bucket/x": "starts with white space",
    "\ufeffsnapshots": "starts with white space",
    "snapshots\r": "ends with white space",
    "s3://bucket ": "ends with white space",
    "s3://bucket/x\n": "ends with white space",
    '"/srv/snapshots"': "in quotes",
    "'s3://bucket/x'": "in quotes",
    "$HOME/snapshots": "no shell has expanded",
    "${REPO}": "no shell has expanded",
}


@pytest.mark.parametrize(("location", "cause"), MISTAKES.items())
def test_a_mistyped_location_is_refused_by_its_cause(location, cause, source, monkeypatch, s3_url):
    monkeypatch.chdir(source)
    with pytest.raises(UsageError, match=cause) as caught:
        vhs.Repository.init(location)
    assert "hunter2" not in str(caught.value)
    assert os.listdir() == []


@pytest.mark.parametrize("location", ["s3:/bucket/x", "s3:bucket", "snapshots ", "$HOME/x", "~/x"])
def test_a_repository_under_an_odd_name_opens_with_a_warning(location, source, monkeypatch, caplog):
    monkeypatch.chdir(source)
    vhs.Repository.init(f"./{location}/").close()
    with vhs.Repository.open(location) as repo:
        assert repo.location == str(source / location)
    assert "exists" in caplog.text


def test_an_empty_folder_does_not_excuse_a_mistake(source, monkeypatch):
    monkeypatch.chdir(source)
    os.makedirs("s3://bucket/x")
    with pytest.raises(UsageError, match="like a URL"):
        vhs.Repository.init(Path("s3://bucket/x"))


@pytest.mark.parametrize(
    "location", ["s3", "s3/bucket", "backup:2024", "10:30/x", "a b", "$", "it's", "x/s3:"]
)
def test_an_unusual_path_is_still_a_path(location):
    assert open_store(location).location == os.path.abspath(location)


def test_a_tilde_is_the_home_directory(tmp_path, source, monkeypatch):
    monkeypatch.chdir(source)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", "~/data")
    for given, expected in (("~/given", "given"), (None, "data/vhs")):
        with vhs.Repository.init(given) as repo:
            assert repo.location == str(tmp_path / expected)
    assert os.listdir() == []


def test_a_prefix_that_ends_with_a_space_is_opened_but_not_made(s3_url):
    with pytest.raises(UsageError, match="ends with white space"):
        vhs.Repository.init(s3_url + " ")
    with closing(open_store(s3_url + " ")) as store:
        store.put("config", [Config.create(None).encode()])
    with vhs.Repository.open(s3_url + " ") as repo:
        assert repo.location == s3_url + " "
