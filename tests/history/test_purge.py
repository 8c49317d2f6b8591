"""Taking paths out of all history."""

import os
import threading

import pytest

import vhs
from tests.support.snooping import visible
from tests.support.trees import noise, write_tree
from vhs.catalog import pins
from vhs.catalog.refs import resolve
from vhs.history.purge import rewrite

SECRET = "marker-of-a-secret"


@pytest.fixture
def history(repo, source):
    """`main` has a clean save, two with the secret and a clean one. `fork` is at the third."""
    saved = [repo.pack(write_tree(source, {"app/code": noise(50_000)}), name="main")]
    for turn in "12":
        write_tree(source, {"app/.env": SECRET + turn, "turn": turn})
        saved.append(repo.pack(source, name="main", tags={"turn": turn}, expires="9d", env={"TURN": turn}))
    repo.fork("main", "fork", tags={"owner": "kim"}, keep_last=5)
    (source / "app/.env").unlink()
    return [*saved, repo.pack(source, name="main")]


def is_erased(repo, *markers):
    repo.gc(thorough=True)
    repo.verify(read_data=True)
    return not visible(markers or [SECRET], repo.location)


def test_each_snapshot_is_replaced_by_its_like_and_gc_erases_the_bytes(repo, history):
    names, entries = repo.name_list(), [repo.ls(each, recursive=True) for each in history]
    planned = repo.purge("/app//.env", dry_run=True)
    assert [(item.old_id, item.id, item.names) for item in planned] == [
        (history[1].id, None, ()),
        (history[2].id, None, ("fork",)),
    ]
    assert not is_erased(repo)

    done = repo.purge("app/.env")

    assert [item.replace(id=None) for item in done] == list(planned)
    now = repo.list(name="main").items[::-1]
    assert [each.id for each in now] == [history[0].id, done[0].id, done[1].id, history[3].id]
    assert now[2].parent == now[1].id
    for old, new, listed in zip(history, now, entries, strict=True):
        fields = ("created_ns", "expires_ns", "tags", "name", "config")
        assert [getattr(new, field) for field in fields] == [getattr(old, field) for field in fields]
        assert list(repo.ls(new, recursive=True)) == [entry for entry in listed if entry.path != "app/.env"]
    assert list(repo.name_list()) == [names[0].replace(id=done[1].id), names[1]]
    assert is_erased(repo) and not repo.purge("app/.env")
    assert repo.merge("main", "fork", dry_run=True).ancestor == done[1].id
    assert [each.id for each in repo.tree() if not each.forgotten] == [each.id for each in now]


def test_pins_and_leases_are_reported_and_a_second_run_finishes(repo, history):
    with repo._call() as call:
        pins.pin(call, pin_id := pins.new_pin_id(), resolve(call.repo, history[1].id), 0, "/srv/box", [])
    with repo.lease("fork"):
        done = repo.purge("app/.env")
        assert ([pin.id for pin in done.pins], done.leases) == ([pin_id], ("fork",))
        assert repo.cat("fork", "app/.env") and not is_erased(repo)
        repo.purge("turn")
    repo.pin_delete(pin_id)
    again = repo.purge("app/.env")
    assert (again.pins, again.leases, len(repo.list())) == ((), (), 4)
    assert repo.cat("fork", "turn") and is_erased(repo)
    assert repo.purge("turn")[0].id == repo.show("fork").id == repo.list()[1].id


def test_only_some_names(repo, history):
    repo.fork("fork", "other")
    (item,) = done = repo.purge("app/.env", name="fork")
    assert (item.name, done.names, repo.show("fork").parent) == ("fork", ("other",), history[2].id)
    assert repo.cat(history[2], "app/.env") and [entry.path for entry in repo.ls("fork", "app")] == [
        "app/code"
    ]
    assert repo.purge("app/.env", name=["main"]).names == ("other",) and not is_erased(repo)
    assert repo.purge("app/.env")[0].names == ("other",) and is_erased(repo)
    with pytest.raises(vhs.NotFoundError, match="no name missing"):
        repo.purge("app", name="missing")


def test_a_snapshot_that_only_a_name_holds_stays_forgotten(repo, history):
    repo.name_delete("main")
    (item,) = repo.purge("app")
    assert repo.show(item.id).id == repo.show("fork").id and not repo.list() and is_erased(repo)


def test_directories_ignore_files_hard_links_and_lone_files(repo, source, caplog):
    write_tree(source, {"d/e/f": SECRET, "d/.vhsignore": "marker-rule", "d/linked": "shared", "dd": "kept"})
    os.link(source / "d/linked", source / "link")
    repo.pack(source, name="tree")
    repo.pack(write_tree(source.parent, {"d": SECRET * 2}) / "d", name="file")
    assert len(repo.purge("d/", "d/e", "missing")) == 2
    assert [(entry.path, entry.links) for entry in repo.ls("tree")] == [("dd", 1), ("link", 1)]
    assert not repo.ls("file") and is_erased(repo, SECRET, "marker-rule")
    assert "keep the bytes that were purged: link" in caplog.text and "no snapshot has missing" in caplog.text


def test_wrong_paths_change_nothing(repo, history, source, caplog):
    (source / "link").symlink_to("app")
    repo.pack(source)
    before = repo.list()
    for path, message in (
        ("app/../x", "'..' is not allowed"),
        ("/", "top directory"),
        ("link/.env", "is a symlink"),
    ):
        with pytest.raises(vhs.UsageError, match=message):
            repo.purge("app/.env", path)
    assert repo.list() == before
    (source / "app").rename(source / "moved")
    (source / "app").symlink_to("moved")
    repo.pack(source)
    assert len(repo.purge("app/.env")) == 2 and "app is a symlink" in caplog.text


def test_a_gc_in_the_middle_does_not_count_a_snapshot_twice(repo, history, monkeypatch):
    repo.name_set("main", keep_last=4)
    forget = rewrite.forget_snapshots
    monkeypatch.setattr(
        rewrite, "forget_snapshots", lambda *given, **more: repo.gc() and forget(*given, **more)
    )
    repo.purge("app/.env")
    assert [each.created_ns for each in repo.list()] == [each.created_ns for each in history[::-1]]


def test_a_save_that_comes_between_is_purged_too(repo, history, source, monkeypatch):
    publish, saves = rewrite.publish, [{"app/.env": SECRET, "late": "work"}]

    def after_a_save(*given, **more):
        if saves:
            repo.pack(write_tree(source, saves.pop()), name="fork")
        return publish(*given, **more)

    monkeypatch.setattr(rewrite, "publish", after_a_save)
    assert len(repo.purge("app/.env")) == 3
    assert repo.cat("fork", "late") == b"work" and is_erased(repo)


def test_the_command(cli, repo, history):
    assert history[1].id[:12] in cli("purge", "app/.env", "--dry-run").stdout
    repo.lease_acquire("fork")
    assert "leased names; purge again once they are released: fork" in cli("purge", "app/.env").stderr
    assert cli.json("purge", "app/.env")["leases"] == ["fork"]


def test_a_purge_takes_nothing_that_only_an_earlier_one_was_asked_to(repo, history, tmp_path):
    repo.export(history[1], tmp_path / "backup.vhs")
    repo.purge("turn", name="main")
    repo.import_(tmp_path / "backup.vhs", name="rescued")
    repo.purge("app/.env")
    assert (repo.cat("fork", "turn"), repo.cat("rescued", "turn")) == (b"2", b"1") and is_erased(repo)
    assert (len(repo.list(name="main")), len(repo.list(name="rescued"))) == (4, 1)


@pytest.mark.parametrize("step", ["publish", "forget_snapshots"])
@pytest.mark.parametrize("other", ["turn", "app/.env"])
def test_two_at_once_leave_one_history(repo, history, monkeypatch, step, other):
    original, rivals = getattr(rewrite, step), [other]

    def after_another_purge(*given, **more):
        if rivals:
            repo.purge(rivals.pop())
        return original(*given, **more)

    monkeypatch.setattr(rewrite, step, after_another_purge)
    repo.purge("app/.env")
    assert [each.created_ns for each in repo.list()] == [each.created_ns for each in history[::-1]]
    assert not repo.purge("app/.env", other, dry_run=True) and repo.show("fork").id == repo.list()[1].id
    assert len({relative.parent for relative in repo.tree()}) == len(repo.tree()) and is_erased(repo)


def test_the_loser_of_a_race_hands_its_names_to_the_winner(repo, history, monkeypatch):
    repo.forget(history[1])
    forget, publish = rewrite.forget_snapshots, rewrite.publish
    rival_waits, names_moved = threading.Event(), threading.Event()

    def publishing(*given, **more):
        if threading.current_thread() is rival:
            rival_waits.set()
            assert names_moved.wait(60)
        return publish(*given, **more)

    def forgetting(*given, **more):
        if threading.current_thread() is not rival:
            names_moved.set()
            rival.join()
        return forget(*given, **more)

    monkeypatch.setattr(rewrite, "publish", publishing)
    monkeypatch.setattr(rewrite, "forget_snapshots", forgetting)
    (rival := threading.Thread(target=repo.purge, args=["app/.env"])).start()
    assert rival_waits.wait(60)
    repo.purge("app/.env")
    assert len(repo.list()) == 3 and repo.show("fork").id == repo.list()[1].id
