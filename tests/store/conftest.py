from contextlib import closing

import pytest

from vhs.store import open_store
from vhs.store.s3 import connection


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr(connection, "FIRST_PAUSE", 0.002)


@pytest.fixture
def s3_store(relay, s3_url, short_pauses):
    """A store behind the `relay`."""
    with closing(open_store(s3_url)) as store:
        yield store
