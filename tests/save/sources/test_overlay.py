"""`pack --overlay`, against what the kernel's overlayfs really shows."""

import mmap
import os
import random
import shutil
import stat
import subprocess
import sys
from contextlib import ExitStack, suppress

import pytest

import vhs
from tests.support.file_systems import mounted
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs.catalog.refs import resolve

FULL = "redirect_dir=on,metacopy=on,index=off"
MODES = [FULL, "redirect_dir=on,metacopy=off,index=off", "redirect_dir=off,index=off", "userxattr"]


class Box:
    """An overlay whose lower layer is a restored snapshot."""

    def __init__(self, top, repo, mounts):
        self.top, self.repo, self.mounts = top, repo, mounts
        self.upper, self.count = top / "upper", 0

    def start(self, source, options=FULL, **packing):
        self.lower = self.repo.pack(source, **packing)
        self.repo.restore(self.lower, self.top / "lower")
        self.upper.mkdir()
        (self.top / "work").mkdir()
        layers = f"lowerdir={self.top}/lower,upperdir={self.upper},workdir={self.top}/work,{options}"
        self.merged = self.mounts.enter_context(
            mounted(self.top / "merged", "-t", "overlay", "-o", layers, "overlay")
        )
        return self.merged

    def save(self, **packing):
        return self.repo.pack(self.upper, overlay=True, parent=self.lower, **packing)

    def restored(self, snapshot):
        self.count += 1
        self.repo.restore(snapshot, self.top / f"restored{self.count}")
        return self.top / f"restored{self.count}"

    def check(self, **packing):
        """Check that the upper's save equals a plain save of the merged view."""
        saved, plain = self.save(**packing), self.repo.pack(self.merged, rehash=True, **packing)
        assert_same_tree(self.restored(plain), self.restored(saved))
        assert self.record(saved).manifest.content_id == self.record(plain).manifest.content_id
        assert self.record(saved).exclusions == self.record(plain).exclusions
        return saved

    def record(self, snapshot):
        with self.repo._call() as call:
            return resolve(call.repo, snapshot.id).snapshot


@pytest.fixture
def box(tmp_path, repo):
    with ExitStack() as mounts:
        yield Box(tmp_path, repo, mounts)


def shell(directory, script):
    subprocess.run(["sh", "-ec", script], cwd=directory, check=True)


@pytest.fixture
def tree(source):
    names = ["a/one", "a/two", "a/sub/three", "a/sub/deep/four", "b/five", "c/six", "seven", "eight"]
    write_tree(source, {name: name * 3 for name in names} | {"a/large": noise(700_000)})
    shell(source, "ln a/one b/link; ln a/one c/link; ln seven a/sub/link; ln -s a/two symlink; mkfifo a/pipe")
    os.setxattr(source / "a/two", "user.colour", b"red")
    return source


SCRIPTS = {
    "nothing": "true",
    "whiteouts": "rm eight symlink; rm -r a/sub",
    "opaque": "rm -r a; mkdir -p a/sub; echo new > a/sub/new",
    "types": "rm -r b eight; echo file > b; mkdir eight; echo in > eight/in",
    "rename": "mv a z; echo more >> z/two; rm z/sub/three; mv z/sub/deep c/deep",
    "rename back": "mv a z; mv z a; mv b z; mkdir b; mv c/six b",
    "swap": "mv a t; mv b a; mv t b",
    "out and into a new one": "mv a/sub s; rm -r a; mkdir a; mv s a/sub",
    "metadata": "chmod 600 a/large; chown 5:6 eight; touch -d 2001-01-01 a/two; mv a/large c/moved",
    "links": "echo parted >> a/one; rm seven; ln eight a/again",
}


@pytest.mark.parametrize("options", MODES)
@pytest.mark.parametrize("script", SCRIPTS)
def test_equals_the_merged_view(box, tree, options, script):
    shell(box.start(tree, options), SCRIPTS[script])
    assert_same_tree(box.merged, box.restored(box.check()))


def _random_step(merged, chance):
    paths = sorted(merged.rglob("*"))
    folders = [merged, *(path for path in paths if path.is_dir() and not path.is_symlink())]
    old = chance.choice(paths or [merged / "none"])
    new = chance.choice(folders) / chance.choice(["a", "b", "sub", "one", "x.log", ".vhsignore"])
    is_file = old.is_file() and not old.is_symlink()
    action = chance.choice(["rename"] * 4 + ["write", "append", "remove", "mkdir", "chmod", "link", "rules"])
    with suppress(OSError):
        if action == "rename":
            chance.choice([old, chance.choice(folders)]).rename(new)
        elif action == "write" and not os.path.lexists(new):
            new.write_text(str(chance.random()))
        elif action == "append" and is_file:
            with old.open("a") as file:
                file.write("more\n")
        elif action == "remove":
            shutil.rmtree(old) if old in folders else old.unlink()
        elif action == "mkdir":
            new.mkdir()
        elif action == "chmod" and not old.is_symlink():
            old.chmod(chance.choice([0o700, 0o755]))
        elif action == "link" and is_file:
            os.link(old, new)
        elif action == "rules" and not os.path.lexists(rules := new.with_name(".vhsignore")):
            rules.write_text(chance.choice(["deep/\n", "t*\n!two\n", "!*.log\n", "/sub\n"]))


@pytest.mark.parametrize("seed", range(int(os.environ.get("VHS_TEST_SEEDS", 6))))
def test_random_changes_with_saves_between(box, tree, seed):
    chance = random.Random(seed)
    write_tree(tree, {"a/.vhsignore": "*.log\nb/\n", "b/kept.log": "kept"})
    merged = box.start(tree, MODES[seed % 4 if seed % 2 else 0])
    for _ in range(6):
        for _ in range(6):
            _random_step(merged, chance)
        box.check(exclude=chance.choice([None, None, "one", "sub/"]))


def test_a_repeated_save_reads_only_what_changed(box, tree):
    merged = box.start(tree)
    write_tree(merged, {"big": noise(500_000, 1), "small": "1"})
    assert box.save(name="box").bytes_read == 500_001
    shell(merged, "echo 22 > small; mv a z")
    assert box.save(name="box").bytes_read == 3
    assert_same_tree(merged, box.restored("box"))
    assert box.save(rehash=True).bytes_read == 500_003


def test_a_plain_save_of_the_upper_shares_no_stat_cache(box, tree):
    write_tree(box.start(tree), {"new": "new"})
    box.save()
    assert [path.name for path in box.restored(box.repo.pack(box.upper)).iterdir()] == ["new"]
    box.check()


def test_a_second_write_through_a_mapping(box, tree):
    merged = box.start(tree)
    with open(merged / "eight", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        for letter in b"XY":
            memory[0] = letter
            assert (box.restored(box.save()) / "eight").read_bytes()[0] == letter


def test_a_copy_up_under_a_large_parent_is_not_stored_again(box, tree, monkeypatch):
    monkeypatch.setattr("vhs.save.reuse._ALWAYS_INDEXED_PAGE_BYTES", 0)
    monkeypatch.setattr("vhs.save.reuse._INDEXING_COST", 1 << 30)
    shell(box.start(tree, "userxattr"), "chmod 600 a/large")
    shutil.rmtree(os.environ["VHS_CACHE_DIR"])
    assert box.save().bytes_stored < 10_000
    assert box.repo.pack(tree, parent=box.lower).bytes_stored < 10_000  # The rest is indexed when needed.


def test_exclusions_apply_as_in_the_merged_view(box, tree):
    write_tree(tree, {"a/.vhsignore": "*.secret\n", "build": "a file"})
    merged = box.start(tree)
    shell(merged, "chmod 600 a/.vhsignore; mv a z; rm build; mkdir build; echo 'six' > c/.vhsignore")
    write_tree(merged, {"z/sub/key.secret": noise(100_000), "b/shown.secret": "x", "build/out": "x"})
    saved = box.check(exclude=["build/", "four"])
    found = {path.name for path in box.restored(saved).rglob("*")}
    assert "shown.secret" in found
    assert not found & {"key.secret", "build", "six", "four"}
    assert saved.bytes_stored < 50_000


@pytest.mark.parametrize("options", [FULL, "userxattr"])
def test_only_the_overlays_own_xattrs_are_dropped(box, tree, options):
    merged = box.start(tree, options)
    shell(merged, "touch a/two")
    for name in ("user.overlay.opaque", "trusted.overlay.opaque"):
        with suppress(OSError):  # Kernels before 6.7 refuse the overlay's own.
            os.setxattr(merged / "a", name, b"y")
    restored = box.restored(box.save())
    assert_same_tree(merged, restored)
    assert os.listxattr(restored / "a/two") == ["user.colour"]


def test_index_is_refused_once_it_hides_a_change(box, tree):
    merged = box.start(tree, "index=on,redirect_dir=on")
    shell(merged, "echo more >> eight; mv b z")
    box.check()
    shell(merged, "echo shared >> a/one; rm a/one")
    with pytest.raises(vhs.SourceError, match=r"c/link .*index=on"):
        box.save()


@pytest.mark.parametrize(
    ("script", "word"), [("mv a z", "z .*renamed"), ("chmod 600 eight", "eight .*metacopy")]
)
def test_the_wrong_parent_is_refused_where_it_shows(box, tree, tmp_path, script, word):
    shell(box.start(tree), script)
    box.lower = box.repo.pack(write_tree(tmp_path / "other", {"eight": "x"}))
    with pytest.raises(vhs.SourceError, match=word):
        box.save()


def test_an_earlier_save_as_parent_is_warned_of(box, tree, caplog):
    write_tree(box.start(tree), {"new": "new"})
    box.lower = box.save()
    box.save()
    assert "earlier save of this upper" in caplog.text


@pytest.mark.parametrize(
    ("name", "value", "word"),
    [
        ("user.overlay.redirect", b"/../outside", "redirect"),
        ("user.overlay.redirect", b"a/sub", "redirect"),
        ("user.overlay.whiteout", b"", "user.overlay.whiteout"),
        ("user.fuseoverlayfs.opaque", b"y", "fuse-overlayfs"),
    ],
)
def test_marks_that_cannot_be_followed_are_refused(repo, tree, tmp_path, name, value, word):
    upper = write_tree(tmp_path / "upper", {"odd/file": ""})
    os.setxattr(upper / "odd", name, value)
    with pytest.raises(vhs.SourceError, match=f"odd .*{word}"):
        repo.pack(upper, overlay=True, parent=repo.pack(tree))


def test_marks_that_are_invisible_are_not_taken_for_absent(box, tree, cli):
    shell(box.start(tree), "rm -r a; mkdir a")
    command = [sys.executable, "-m", "vhs", "pack", box.upper, "--overlay", "--parent", box.lower.id]
    without_rights = ["setpriv", "--bounding-set=-sys_admin", *command, "--repo", cli.repo]
    result = subprocess.run(without_rights, capture_output=True, text=True)
    assert result.returncode == 1
    assert "run as root" in result.stderr


def test_the_command_line(box, tree, cli):
    shell(box.start(tree), "rm eight; chmod 600 a/large; mv a z")
    assert stat.S_ISCHR((box.upper / "eight").lstat().st_mode)
    saved = cli.json("pack", box.upper, "--overlay", "--parent", box.lower.id, "--name", "box")
    assert (saved["parent"], saved["bytes_read"]) == (box.lower.id, 0)
    assert_same_tree(box.merged, box.restored("box"))
    assert "--parent" in cli("pack", box.upper, "--overlay", "--name", "box", status=2).stderr
    assert "one directory" in cli("pack", tree / "eight", "--overlay", "--parent", "box", status=2).stderr
    image = box.repo.pack(tree / "eight").id
    assert "needs a tree" in cli("pack", box.upper, "--overlay", "--parent", image, status=2).stderr
