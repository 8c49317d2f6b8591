"""What a mount does for the names that it came from and is saved under."""

import time

import pytest

import vhs
from tests.support.trees import write_tree


@pytest.fixture(params=["tree", "image"])
def saved_source(request, repo, source):
    write_tree(source, {"file": "text"})
    repo.pack(path := source if request.param == "tree" else source / "file", name="work")
    return path


def skip_two_hours(monkeypatch):
    later = time.time_ns() + 2 * 3600 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later)


def warnings_in(caplog):
    found = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    caplog.clear()
    return found


@pytest.mark.parametrize("by_id", [False, True])
def test_replacing_another_writers_snapshot_is_never_silent(mounts, repo, saved_source, caplog, by_id):
    shown = mounts(repo.show("work").id if by_id else "work", writable=True)
    for name in ("work", "side", None, "work", "side"):
        (shown / "file").write_text(f"for {name}")
        repo.pack(shown, name=name)
    assert not warnings_in(caplog)

    theirs = repo.pack(saved_source, name="work")
    mine = repo.pack(shown, name="work")
    (warning,) = warnings_in(caplog)
    assert theirs.id[:12] in warning and repo.show("work").id == mine.id

    repo.pack(shown, name="work")
    repo.pack(shown, name="work", if_current=repo.pack(saved_source, name="work"))
    assert not warnings_in(caplog)


@pytest.mark.parametrize("writable", [False, True])
def test_names_do_not_expire_while_they_are_mounted(mounts, repo, saved_source, monkeypatch, writable):
    long_name = "n" * 200
    repo.fork("work", ["mounted", long_name, "idle"], expires="1h")
    shown = mounts("mounted", writable=writable)
    saves = [repo.pack(shown, name=name) for name in ("mounted", "mounted", long_name) if writable]
    skip_two_hours(monkeypatch)

    repo.gc()
    assert {name.name for name in repo.name_list()} == {"work", "mounted", *[long_name] * writable}
    assert all(repo.cat(saved, "file") == b"text" for saved in saves)

    repo.unmount(shown)
    repo.gc()
    with pytest.raises(vhs.NotFoundError):
        repo.show("mounted")


def test_the_mounted_name_and_the_last_32_saved_do_not_expire(mounts, repo, saved_source, monkeypatch):
    names = [f"turn-{turn * 17 % 40:02}" for turn in range(40)]  # Not in alphabetical order, nor its reverse.
    repo.fork("work", ["mounted", *names], expires="1h")
    shown = mounts("mounted", writable=True)
    for name in names:
        repo.pack(shown, name=name)
    skip_two_hours(monkeypatch)

    repo.gc()

    assert {name.name for name in repo.name_list()} == {"work", "mounted", *names[-32:]}
