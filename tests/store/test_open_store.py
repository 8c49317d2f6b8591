import subprocess
import sys

import pytest

from vhs.errors import UsageError
from vhs.store import open_store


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


def test_the_local_store_imports_nothing_slow(tmp_path):
    program = (
        "import sys; before = set(sys.modules); from vhs.store import open_store;"
        "store = open_store(sys.argv[1]); store.prepare(); store.put('a/b', [b'x']); store.read('a/b');"
        "print(*set(sys.modules) - before)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True).split()
    slow = {"botocore", "dataclasses", "hashlib", "logging", "pathlib", "shutil", "tempfile", "uuid"}
    assert "vhs.store.local" in loaded
    assert slow.isdisjoint(loaded)
