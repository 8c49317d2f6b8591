"""Encrypted repositories for tests."""

import os

import pytest


def write_key(path):
    path.write_text(os.urandom(32).hex() + "\n")
    return path


@pytest.fixture
def encrypted(tmp_path_factory, monkeypatch):
    """Sets VHS_KEY_FILE and gives its path. Put it before `repo`, or use `pytest.mark.usefixtures`."""
    path = write_key(tmp_path_factory.mktemp("key") / "key")
    monkeypatch.setenv("VHS_KEY_FILE", str(path))
    return path
