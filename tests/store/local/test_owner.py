"""Root writes in an ordinary user's repository, as it must to mount a writable tree."""

import errno
import os
import stat

import pytest

import vhs
from tests.support.children import KILLED, USER, as_user, die, home_of_user, in_child
from tests.support.trees import write_tree
from vhs.store.local import LocalStore


@pytest.fixture
def home():
    with home_of_user() as folder:
        write_tree(folder / "work", {"file": "one"})
        as_user(folder, lambda repo: repo.pack(folder / "work", name="work").id)
        yield folder


@pytest.fixture
def strict_umask():
    before = os.umask(0o077)
    yield
    os.umask(before)


def owners(root):
    return {(path.lstat().st_uid, path.lstat().st_gid) for path in root.rglob("*")}


def save_and_collect(home):
    def run(repo):
        repo.pack(home / "work", name="team/work")
        repo.gc(grace=0)
        return repo.verify(read_data=True).snapshots

    return as_user(home, run)


def test_all_that_root_writes_is_the_owners(home, source, strict_umask):
    (home / "repo/.reserve").unlink()
    with vhs.Repository.open(home / "repo") as repo:
        repo.pack(write_tree(source, {"file": "two"}), name="team/work")
        repo.fork("work", "other")
        repo.lease_acquire("other")
        repo.gc(grace=0)
    assert owners(home / "repo") == {(USER, USER)}
    assert save_and_collect(home) == 3


def test_a_repository_in_a_folder_of_roots_belongs_to_its_maker(home):
    os.chown(home / "repo", 0, 0)
    (home / "repo").chmod(0o1777)
    LocalStore(home / "repo").put("a/b", [b"x"])
    assert owners(home / "repo") == {(USER, USER)}


@pytest.mark.parametrize("user", [0, USER])
def test_a_group_keeps_its_rights(home, strict_umask, user):
    os.chown(home / "repo", user, USER + 1)
    (home / "repo").chmod(0o770)
    LocalStore(home / "repo").put("a/b", [b"x"])
    made = [(home / "repo" / name).stat() for name in ("a", "a/b")]
    assert [(item.st_gid, stat.S_IMODE(item.st_mode)) for item in made] == [
        (USER + 1, 0o770),
        (USER + 1, 0o660),
    ]


@pytest.mark.parametrize("survived", range(3))
def test_a_kill_before_any_handing_over_harms_nothing(home, strict_umask, survived):
    def write():
        steps = iter([os.fchown] * survived)
        os.fchown = lambda *arguments: next(steps, lambda *_: die())(*arguments)
        LocalStore(home / "repo").put("new/er/key", [b"x"])

    def write_and_sweep():
        LocalStore(home / "repo").put("new/er/key", [b"x"])
        LocalStore(home / "repo").sweep(-60)

    assert in_child(write) == KILLED
    in_child(write_and_sweep, USER)
    assert owners(home / "repo") == {(USER, USER)}


def test_a_folder_that_another_writer_fills_first_is_kept(home, monkeypatch):
    store, rename = LocalStore(home / "repo"), os.rename

    def after_a_rival(*arguments, **options):
        monkeypatch.setattr(os, "rename", rename)
        store.put("new/theirs", [b"x"])
        rename(*arguments, **options)

    monkeypatch.setattr(os, "rename", after_a_rival)
    store.put("new/ours", [b"x"])
    assert [item.key for item in store.list("new/")] == ["new/ours", "new/theirs"]
    assert list((home / "repo").rglob(".tmp-*")) == []


def test_a_root_that_cannot_give_files_away_says_so_and_so_does_the_owner(home, monkeypatch, caplog):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    def write():
        with pytest.raises(vhs.AccessDeniedError) as caught:
            LocalStore(home / "repo").put("a/c", [b"x"])
        return str(caught.value)

    monkeypatch.setattr(os, "fchown", refuse)
    LocalStore(home / "repo").put("a/b", [b"x"])
    assert caplog.text.count(f"chown -R {USER}:{USER}") == 1
    assert f"{home}/repo/a is root's" in in_child(write, USER)
