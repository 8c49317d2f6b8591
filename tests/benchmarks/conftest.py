import pytest


@pytest.fixture(autouse=True)
def _no_sync(monkeypatch: pytest.MonkeyPatch) -> None:
    # Flushing the whole machine's dirty pages would make these tests as slow as their neighbours' writes.
    monkeypatch.setattr("os.sync", lambda: None)
