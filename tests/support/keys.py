"""Encrypted repositories for tests."""

import os
import random
from types import SimpleNamespace

import pytest

from vhs.format.protection import KEY_SIZE


def write_key(path):
    path.write_text(os.urandom(32).hex() + "\n")
    return path


@pytest.fixture
def seeded_keys(monkeypatch):
    """A repository's ID and master key decide where its chunks and pages are cut, and so its sizes."""
    draw = random.Random(0).randbytes

    def key_or_salt(size):
        return draw(size) if size == KEY_SIZE else os.urandom(size)

    monkeypatch.setattr("vhs.format.config.os", SimpleNamespace(urandom=draw))
    monkeypatch.setattr("vhs.format.encryption.os", SimpleNamespace(urandom=key_or_salt))


@pytest.fixture
def encrypted(tmp_path_factory, monkeypatch, seeded_keys):
    """Sets VHS_KEY_FILE and gives its path. Put it before `repo`, or use `pytest.mark.usefixtures`."""
    path = write_key(tmp_path_factory.mktemp("key") / "key")
    monkeypatch.setenv("VHS_KEY_FILE", str(path))
    return path
