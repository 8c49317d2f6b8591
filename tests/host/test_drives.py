"""Mounts that are a name's one writer, or that save themselves."""

import json
import os
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

import vhs
from tests.support.commands import CommandLine
from tests.support.mounts import in_own_namespace
from tests.support.services import eventually, server_after
from tests.support.trees import noise, write_tree
from vhs.catalog.roots import key_of_name, read_root

OFTEN = "100ms"


@pytest.fixture(params=["tree", "image"])
def first(request, repo, source):
    """What the name `work` was saved from. Either kind has a `file`."""
    write_tree(source, {"file": "text"})
    repo.pack(path := source if request.param == "tree" else source / "file", name="work")
    return path


@pytest.fixture
def tree(repo, source):
    repo.pack(write_tree(source, {"file": "text"}), name="work")
    return source


def lease_on(repo, name="work"):
    with repo._call() as call:
        return read_root(call.repo, key_of_name(call.repo, name)).root.lease


def only_mount(repo):
    (mount,) = repo.mounts()
    return mount


def await_saved(repo, data, path="file"):
    eventually(lambda: repo.cat("work", path) == data and not only_mount(repo).unsaved)


def test_an_exclusive_mount_is_the_one_writer_until_it_is_unmounted(mounts, repo, cli, first):
    shown = mounts("work", writable=True, exclusive=True)
    refused = cli("mount", "work", other := mounts.new_path(), "--writable", "--exclusive", status=4)
    assert "leased to another writer" in refused.stderr and not other.exists()
    with pytest.raises(vhs.ConflictError, match="leased"):
        mounts("work", writable=True, exclusive=True, wait="50ms")
    with pytest.raises(vhs.ConflictError, match="leased"):
        repo.pack(first, name="work")
    for text in ("one", "two"):
        (shown / "file").write_text(text)
        assert repo.pack(shown, name="work").id == repo.show("work").id

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(mounts, "work", other, writable=True, exclusive=True, wait="60s")
        eventually(lambda: len(os.listdir(Path(os.environ["VHS_STATE_DIR"], "mounts"))) > 1)
        (shown / "file").write_text("last")
        repo.unmount(shown, save=True)
        assert (waiting.result() / "file").read_text() == "last"
    repo.unmount(other)
    assert lease_on(repo) is None


def test_each_server_renews_the_lease(mounts, repo, tree):
    mounts("work", writable=True, exclusive=True)
    token = lease_on(repo).token
    for _ in range(2):
        killed_ns = time.time_ns()
        mounts.kill(server_after())
        eventually(lambda since=killed_ns: lease_on(repo).renewed_ns > since)
    assert lease_on(repo).token == token


@pytest.mark.skipif(not os.environ.get("VHS_TEST_THOROUGH"), reason="it waits for a quarter of a lease")
def test_a_lease_is_renewed_in_time_and_so_is_one_that_was_taken_again(mounts, repo, tree):
    shown = mounts("work", writable=True, exclusive=True)
    repo.lease_break("work")
    mounts.kill(server_after())
    with pytest.raises(vhs.ConflictError):
        repo.pack(shown, name="work")
    repo.pack(shown, name="work", if_current=repo.show("work"))
    taken = lease_on(repo)
    eventually(lambda: lease_on(repo).renewed_ns > taken.renewed_ns)
    assert lease_on(repo).token == taken.token


def test_create_starts_only_a_missing_name(mounts, repo):
    with pytest.raises(vhs.NotFoundError):
        mounts("work", writable=True, exclusive=True)
    assert lease_on(repo) is None
    shown = mounts("work", writable=True, exclusive=True, create=True)
    assert not os.listdir(shown)
    (shown / "file").write_text("text")
    repo.unmount(shown, save=True)
    assert os.listdir(mounts("work", writable=True, create=True)) == ["file"]


@pytest.mark.parametrize("exclusive", [False, True])
def test_two_creators_at_once_start_one_name(mounts, repo, exclusive):
    with ThreadPoolExecutor() as pool:
        options = {"writable": True, "create": True, "exclusive": exclusive}
        calls = [pool.submit(mounts, "work", mounts.new_path(), **options) for _ in range(2)]
    errors = [type(call.exception()) for call in calls if call.exception()]
    assert errors == [vhs.ConflictError] * exclusive
    assert [mount.id for mount in repo.mounts()] == [repo.show("work").id] * (2 - exclusive)


def test_periodic_saves_of_an_encrypted_drive_go_on_through_a_kill(encrypted, mounts, repo, first):
    assert repo.encrypted
    history = [repo.show("work").id]
    shown = mounts("work", writable=True, exclusive=True, save_every=OFTEN)
    for data in (b"one!", b"two!"):
        with (shown / "file").open("r+b") as file:
            file.write(data)
        await_saved(repo, data)
        history.append(repo.show("work").id)
        mounts.kill(server_after())
    repo.unmount(shown, save=True)
    assert repo.show("work").id == history[-1] and len(set(history)) == 3


def test_periodic_saves_skip_an_unchanged_mount_and_heed_no_ignore_file(mounts, repo, tree):
    repo.fork("work", "idle")
    before = repo.show("idle").id
    idle = mounts("idle", writable=True, save_every=OFTEN)
    shown = mounts("work", writable=True, save_every=OFTEN)
    write_tree(shown, {".vhsignore": "hidden\n", "hidden": "kept"})
    for data in (b"one", b"two"):
        assert (idle / "file").read_text() == "text"
        (shown / "file").write_bytes(data)
        eventually(lambda data=data: repo.cat("work", "file") == data)
    assert repo.cat("work", "hidden") == b"kept"
    assert repo.show("idle").id == before


def test_unmount_saves_what_an_earlier_save_left_out_or_put_elsewhere(mounts, repo, tree):
    shown = write_tree(mounts("work", writable=True), {".vhsignore": "hidden\n", "hidden": "kept"})
    repo.pack(shown, name="work")
    repo.unmount(shown, save=True)
    assert repo.cat("work", "hidden") == b"kept"

    shown = write_tree(mounts("work", writable=True), {"file": "new"})
    repo.pack(shown, name="side")
    repo.unmount(shown, save=True)
    assert repo.cat("work", "file") == b"new"


def test_a_drive_in_another_namespace_with_a_relative_state_folder_is_saved(mounts, repo, tree, tmp_path):
    command = shlex.join([sys.executable, "-m", "vhs", "--repo", repo.location])
    script = f"""set -e
        {command} mount work shown --writable --exclusive --save-every {OFTEN} --json | tr -d '\\n'; echo
        printf new >shown/file
        read _
        {command} unmount shown --save"""
    state = os.path.relpath(os.environ["VHS_STATE_DIR"], tmp_path)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        in_own_namespace(script), cwd=tmp_path, env=os.environ | {"VHS_STATE_DIR": state}, **pipes
    ) as inside:
        mounts.watch(json.loads(inside.stdout.readline())["pid"])
        eventually(lambda: repo.cat("work", "file") == b"new")
        assert not os.listdir(tmp_path / "shown")
        inside.communicate(b"\n")
    assert inside.returncode == 0 and lease_on(repo) is None


def test_a_drive_is_saved_where_it_has_moved_and_a_failed_save_is_listed(mounts, repo, tree, cli, tmp_path):
    (above := tmp_path / "above").mkdir()
    mounts("work", above / "shown", writable=True, save_every=OFTEN)
    shown = above.rename(tmp_path / "moved") / "shown"
    try:
        (shown / "file").write_text("new")
        await_saved(repo, b"new")
        subprocess.run(["mount", "-t", "tmpfs", "cover", shown], check=True)
        try:
            eventually(lambda: "something is over it" in (only_mount(repo).save_error or ""))
            assert "periodic save" in cli("mounts").stderr
        finally:
            subprocess.run(["umount", shown], check=True)
        eventually(lambda: only_mount(repo).save_error is None)
    finally:
        shown.parent.rename(above)


def test_a_drive_whose_namespace_has_ended_is_recovered_from_another(mounts, repo, tree, tmp_path):
    mounts("work")  # So the service is not the namespace's own.
    command = shlex.join([sys.executable, "-m", "vhs", "--repo", repo.location])
    script = f"{command} mount work shown --writable --exclusive && printf new >shown/file"
    subprocess.run(in_own_namespace(script), cwd=tmp_path, check=True)
    eventually(lambda: "stopped" in [mount.state for mount in repo.mounts()])

    shown = mounts("work", tmp_path / "shown", writable=True, exclusive=True)
    assert mounts.last.recovered
    repo.unmount(shown, save=True)
    assert repo.cat("work", "file") == b"new" and lease_on(repo) is None


@pytest.mark.parametrize("exclusive", [False, True])
def test_a_conflict_loses_nothing_and_pauses_saves_until_the_name_is_taken_back(
    mounts, repo, first, exclusive
):
    shown = mounts("work", writable=True, exclusive=exclusive, save_every=OFTEN)
    repo.lease_break("work")
    theirs = repo.pack(first, name="work")
    (shown / "file").write_text("mine")
    eventually(lambda: only_mount(repo).state == "conflict")

    (shown / "file").write_text("more")
    with pytest.raises(vhs.ConflictError, match="--if-current") as raised:
        repo.unmount(shown, save=True)
    assert repo.cat(raised.value.snapshot_id, "file") == (shown / "file").read_bytes() == b"more"
    with pytest.raises(vhs.ConflictError, match="unsaved"):
        repo.unmount(shown)
    with pytest.raises(vhs.ConflictError):
        repo.pack(shown, name="work", if_current=mounts.last.id)
    assert repo.show("work").id == theirs.id and lease_on(repo) is None

    repo.pack(shown, name="work", if_current=theirs)
    assert only_mount(repo).state == "running" and bool(lease_on(repo)) == exclusive
    (shown / "file").write_text("last")
    await_saved(repo, b"last")
    repo.unmount(shown)
    assert lease_on(repo) is None


def test_a_callers_own_wrong_condition_is_no_conflict_of_the_drive(mounts, repo, tree):
    shown = mounts("work", writable=True, exclusive=True)
    for wrong in ({"if_current": repo.pack(tree).id}, {"lease": repo.lease_acquire("other").token}):
        with pytest.raises(vhs.ConflictError):
            repo.pack(shown, name="work", **wrong)
        assert only_mount(repo).state == "running"


@pytest.mark.parametrize("exclusive", [False, True])
def test_a_save_that_dies_after_it_moved_the_name_is_not_another_writer(mounts, repo, first, exclusive):
    shown = mounts("work", writable=True, exclusive=exclusive)
    (shown / "file").write_text("one!")
    dying = f"""import os, sys, vhs, vhs.mount.save
vhs.mount.save.MountSave._keep_name = lambda *_: os._exit(9)
vhs.Repository.open({repo.location!r}).pack(sys.argv[1], name="work")"""
    assert subprocess.run([sys.executable, "-c", dying, shown], check=False).returncode == 9
    assert repo.cat("work", "file") == b"one!" and only_mount(repo).unsaved

    (shown / "file").write_text("two!")
    repo.unmount(shown, save=True)
    assert repo.cat("work", "file") == b"two!"


def test_a_stopped_drive_is_recovered_with_its_lease(mounts, repo, first):
    shown = mounts("work", writable=True, exclusive=True)
    token = lease_on(repo).token
    (shown / "file").write_text("mine")
    mounts.reboot()
    with pytest.raises(vhs.SourceError, match="--writable --exclusive"):
        repo.unmount(shown, save=True)

    mounts("work", shown, writable=True, exclusive=True, save_every=OFTEN)
    assert mounts.last.recovered and lease_on(repo).token == token
    await_saved(repo, b"mine")


def test_a_stopped_drive_is_recovered_without_its_lease(mounts, repo, tree):
    shown = mounts("work", writable=True, exclusive=True)
    mounted = mounts.last.id
    (shown / "file").write_text("mine")
    mounts.reboot()
    repo.lease_break("work")
    with repo.lease("work") as lease:
        theirs = repo.pack(tree, name="work", lease=lease)
        with pytest.raises(vhs.ConflictError, match=f"vhs mount {mounted[:12]}"):
            mounts("work", shown, writable=True, exclusive=True)
        with pytest.raises(vhs.ConflictError, match="leased"):
            mounts(mounted, shown, writable=True, exclusive=True)

    mounts(mounted, shown, writable=True, exclusive=True)
    with pytest.raises(vhs.ConflictError) as raised:
        repo.pack(shown, name="work")
    assert repo.cat(raised.value.snapshot_id, "file") == b"mine" and repo.show("work").id == theirs.id
    repo.pack(shown, name="work", if_current=theirs)
    repo.unmount(shown)
    assert repo.cat("work", "file") == b"mine" and lease_on(repo) is None


def test_wrong_options_are_named_and_leave_nothing(mounts, repo, tree):
    by_id, place = repo.show("work").id, mounts.new_path()
    on_a_name = [{"exclusive": True}, {"create": True}, {"save_every": "1m"}]
    for ref, options, cause in [
        *(("work", each, "needs --writable") for each in [*on_a_name, {"quota": "1G"}]),
        *(("work", each | {"writable": True, "pin": False}, "--no-pin") for each in on_a_name),
        *((by_id, each | {"writable": True}, "snapshot ID") for each in on_a_name),
        ("work", {"writable": True, "wait": "1s"}, "needs --exclusive"),
        ("work", {"writable": True, "save_every": 0}, "at least 100ms"),
        ("work", {"writable": True, "save_every": "often"}, "--save-every"),
        ("work", {"outage_wait": "long"}, "--outage-wait"),
    ]:
        with pytest.raises(vhs.UsageError, match=cause):
            mounts(ref, place, **options)
        assert not (place.exists() or list(repo.mounts()) or list(repo.pin_list()) or lease_on(repo))

    (mounts(by_id, place, writable=True) / "file").write_text("mine")
    with pytest.raises(vhs.UsageError, match="not both"):
        repo.unmount(place, save=True, discard=True)
    with pytest.raises(vhs.UsageError, match="not mounted by a name"):
        repo.unmount(place, save=True)
    assert (place / "file").read_text() == "mine"


def test_two_hosts_hand_a_drive_back_and_forth_and_the_loser_loses_no_write(
    mounts, s3_url, tmp_path, monkeypatch
):
    def on(host):
        monkeypatch.setenv("VHS_STATE_DIR", str(tmp_path / f"state-{host}"))
        return hosts[host]

    def take(host):
        return mounts("drive", repo=on(host), writable=True, exclusive=True, create=True)

    with ExitStack() as stack:
        hosts = [
            stack.enter_context(vhs.Repository.open(s3_url, create=True, cache_dir=mounts.new_path()))
            for _ in range(2)
        ]
        files = {}
        for turn in range(2):
            shown = take(turn % 2)
            assert {path.name: path.read_bytes() for path in shown.iterdir()} == files
            with pytest.raises(vhs.ConflictError, match="leased"):
                take(1 - turn % 2)
            files[f"turn-{turn}"] = noise(100_000, turn)
            write_tree(shown, {f"turn-{turn}": files[f"turn-{turn}"]})
            on(turn % 2).unmount(shown, save=True)

        loser = write_tree(take(0), {"file": "the loser's"})
        on(1).lease_break("drive")
        winner = write_tree(take(1), {"file": "the winner's"})
        on(0)
        refused = CommandLine(s3_url)("unmount", loser, "--save", status=4)
        kept = refused.stderr.partition("kept as ")[2][:12]
        assert on(0).cat(kept, "file") == (loser / "file").read_bytes() == b"the loser's"
        with pytest.raises(vhs.ConflictError, match="lease"):
            on(0).pack(loser, name="drive", if_current=on(0).show("drive"))
        on(0).pack(loser, name="rescued")
        on(0).unmount(loser)
        on(1).unmount(winner, save=True)
        for name, data in (("drive", b"the winner's"), ("rescued", b"the loser's")):
            assert {path: on(1).cat(name, path) for path in [*files, "file"]} == files | {"file": data}
