"""One small repository a command, and what must hold of it after that command was cut short."""

import os
import shutil
from contextlib import nullcontext, suppress
from pathlib import Path

import vhs
from benchmarks.compare import fingerprint
from testbed.registry import start_registry
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs.cache.folder import CacheFolder
from vhs.context import Host
from vhs.store import open_store
from vhs.store.memory import MemoryStore


def varied_tree(top, version):
    write_tree(top, {"kept": noise(3000), "folder/edited": noise(2000, version), f"only-{version}/file": "x"})
    write_tree(top, {"large": noise(150_000, 9) + noise(100, version)})
    os.link(top / "kept", top / "folder/link")
    os.symlink(f"folder/{version}", top / "symlink")
    os.setxattr(top / "folder/edited", "user.version", b"%d" % version)
    for path in (top, *top.rglob("*")):
        os.utime(path, (1000 + version, 1000 + version), follow_symlinks=False)  # A tar holds these exactly.
    return top


def contents(folder):
    """Every path below a folder, with its bytes or, for a folder, None."""
    return {path: path.read_bytes() if path.is_file() else None for path in sorted(Path(folder).rglob("*"))}


def put_back(folder, saved):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for path, data in saved.items():
        path.mkdir() if data is None else path.write_bytes(data)


class Scene:
    """Holds the name `work` at the old tree. A subclass's `act` is the command under test."""

    fresh_name = "work"  # What `act` points at the new tree.

    def __init__(self, top, quick, servers):
        """`quick` may be a tmpfs. The trees are in `top`, since a tmpfs would get no stat cache.

        `servers` is an `ExitStack` that outlasts the sweep.
        """
        self.top, self.servers = top, servers
        self.location, self.cache, self._checks = quick / "repo", quick / "cache", quick / "check"
        self._cold = quick / "cold"
        self.old, self.new = varied_tree(top / "old", 1), varied_tree(top / "new", 2)
        self.trees = {"old": fingerprint(self.old), "new": fingerprint(self.new)}
        self.acknowledged = {}
        self.prepare()
        self._saved = {folder: contents(folder) for folder in (self.location, self.cache)}
        with self._open_cold() as repo:
            self._earlier = {snapshot.id for snapshot in repo.list()}
        self.reset()  # That may have made the repository.
        self.run()  # Whatever is imported late is imported now.

    def prepare(self):
        with self.open() as repo:
            self.acknowledged[repo.pack(self.old, name="work").id] = "old"

    def open(self, wrap=lambda store: store):
        return vhs.Repository(
            wrap(open_store(str(self.location))), True, Host(CacheFolder(str(self.cache)), 1)
        )

    def reset(self):
        for folder, saved in self._saved.items():
            put_back(folder, saved)

    def run(self, wrap=lambda store: store):
        with self.open(wrap) as repo:
            self.act(repo)

    def check(self, succeeded):
        """Nothing is lost, what was reported as done is done, and the command can simply be run again."""
        self.check_whole(succeeded)
        self.run()
        self.check_done()

    def check_done(self):
        with self._open_cold() as repo:
            self._assert_holds(repo, self.fresh_name, "new")

    def _open_cold(self):
        shutil.rmtree(self._cold, ignore_errors=True)
        return vhs.Repository.open(self.location, create=True, cache_dir=self._cold, threads=1)

    def check_whole(self, succeeded):
        with self._open_cold() as repo:
            repo.verify(read_data=True)
            names = {name.name for name in repo.name_list()}
            assert names >= ({"work"} if self.acknowledged else set())
            for snapshot, tree in self.acknowledged.items():
                self._assert_holds(repo, snapshot, tree)
            # What a failed command has left must be the whole new tree too, and not merely readable.
            for snapshot in () if succeeded else repo.list():
                if snapshot.id not in self._earlier:
                    self._assert_holds(repo, snapshot.id, "new")
        if succeeded:
            self.check_done()

    def _assert_holds(self, repo, ref, tree):
        shutil.rmtree(self._checks, ignore_errors=True)
        repo.restore(ref, self._checks)
        assert_same_tree(self.trees[tree], self._checks)

    def check_not_half_published(self):
        with self.open() as repo:
            newest = repo.list(name=self.fresh_name).items[:1] if self.fresh_name else ()
            assert all(repo.show(self.fresh_name).id == snapshot.id for snapshot in newest)


class Pack(Scene):
    def prepare(self):
        super().prepare()
        write_tree(self.new, {".vhsignore": "ignored", "ignored": "must never be saved"})
        self.trees["new"] = fingerprint(self.new)
        del self.trees["new"]["ignored"]

    def act(self, repo):
        repo.pack(self.new, name="work")


class FirstPack(Pack):
    def prepare(self):
        pass


class Restore(Scene):
    """Rolls the new tree back to the old."""

    fresh_name = None

    def prepare(self):
        super().prepare()
        self.target = varied_tree(self.top / "target", 2)

    def reset(self):
        super().reset()
        shutil.rmtree(self.target, ignore_errors=True)
        varied_tree(self.target, 2)

    def act(self, repo):
        repo.restore("work", self.target, overwrite=True, sync=True)

    def check_done(self):
        assert_same_tree(self.trees["old"], self.target)

    def check_whole(self, succeeded):
        if succeeded:
            self.check_done()
        else:  # The stat cache must not believe a half-restored tree.
            with self.open() as repo:
                self.trees["half"] = fingerprint(self.target)
                self._assert_holds(repo, repo.pack(self.target).id, "half")


class FirstRestore(Restore):
    def reset(self):
        Scene.reset(self)
        shutil.rmtree(self.target, ignore_errors=True)

    def check_whole(self, succeeded):
        if succeeded or self.target.exists():
            super().check_whole(succeeded)


class Edit(Scene):
    """Puts the new tree's bytes into the old, over a hard link too. An edit's times are its own."""

    def prepare(self):
        super().prepare()
        self.put = {"large": self.new / "large", "kept": self.new / "folder/edited", "a/b": self.new / "kept"}

    def act(self, repo):
        repo.edit(name="work", put=self.put)

    def _assert_holds(self, repo, ref, tree):
        if tree == "old":
            return super()._assert_holds(repo, ref, tree)
        shutil.rmtree(self._checks, ignore_errors=True)
        repo.restore(ref, self._checks)
        old, found = (
            {str(path.relative_to(top)): data for path, data in contents(top).items()}
            for top in (self.old, self._checks)
        )
        assert found == old | {"a": None} | {path: file.read_bytes() for path, file in self.put.items()}


class Graft(Scene):
    def prepare(self):
        super().prepare()
        with self.open() as repo:
            repo.pack(parts={"inner": self.new}, name="donor")

    def act(self, repo):
        repo.edit(name="work", graft={".": "donor:inner"}, env={"A": "1"})


class Merge(Scene):
    """Merges a text by line, and takes the rest of the new tree. The text's time is its own."""

    def prepare(self):
        with self.open() as repo:
            base = repo.pack(write_tree(self.old, {"text": "1\n2\n3\n"}))
            repo.pack(write_tree(self.new, {"text": "1\n2\nthree\n"}), name="theirs", parent=base)
            ours = repo.pack(write_tree(self.old, {"text": "one\n2\n3\n"}), name="work", parent=base)
        self.acknowledged[ours.id], self.trees["old"] = "old", fingerprint(self.old)
        write_tree(self.new, {"text": "one\n2\nthree\n"})

    def act(self, repo):
        repo.merge("work", "theirs", name="work")

    def _assert_holds(self, repo, ref, tree):
        if tree == "old":
            return super()._assert_holds(repo, ref, tree)
        assert not repo.diff(ref, self.new, content_only=True)
        assert repo.cat(ref, "text") == b"one\n2\nthree\n"


class Purge(Scene):
    """Takes a secret out of the new tree's two snapshots, which a name and a fork are at."""

    def prepare(self):
        super().prepare()
        with self.open() as repo:
            write_tree(self.new, {"secret": noise(1000, 7)})
            os.utime(self.new, (1002, 1002))
            repo.fork(repo.pack(self.new, name="work"), "fork")
            repo.pack(self.new, name="work")
            self._times = [snapshot.created_ns for snapshot in repo.list()]

    def act(self, repo):
        repo.purge("secret")

    def check_whole(self, succeeded):
        super().check_whole(succeeded)
        with self._open_cold() as repo:
            assert {snapshot.created_ns for snapshot in repo.list()} == set(self._times)

    def check_not_half_published(self):
        """Two snapshots of one time are listed until the old one is forgotten."""

    def check_done(self):
        super().check_done()
        with self._open_cold() as repo:
            listed = repo.list()
            assert [snapshot.created_ns for snapshot in listed] == self._times
            assert [name.id for name in repo.name_list()] == [listed[1].id, listed[0].id]
            self._assert_holds(repo, "fork", "new")


class Fork(Scene):
    fresh_name = "second"

    def prepare(self):
        super().prepare()
        with self.open() as repo:
            repo.pack(self.new, name="base")

    def act(self, repo):
        repo.fork("base", "first", "second", exist_ok=True)


class ForkWithConfig(Fork):
    def act(self, repo):
        repo.fork("base", "second", exist_ok=True, env={"A": "1"})

    def check_done(self):
        super().check_done()
        with self._open_cold() as repo:
            assert repo.show("second").config == {"env": {"A": "1"}}


class Adopt(Scene):
    def prepare(self):
        super().prepare()
        with self.open() as repo:
            self.acknowledged[repo.pack(self.new, name="attempt").id] = "new"

    def act(self, repo):
        repo.name_set("work", "attempt", adopt=True)

    def check_done(self):
        super().check_done()
        with self._open_cold() as repo:
            assert repo.list(name="work")[0].id == repo.show("work").id


class Copy(Scene):
    def prepare(self):
        with self._origin() as origin, self.open() as repo:
            self.acknowledged[origin.pack(self.old, name="work").id] = "old"
            origin.copy("work", to=repo)
            origin.pack(self.new, name="work")

    def _origin(self):
        return vhs.Repository.open(self.top / "origin", create=True, cache_dir=self.cache, threads=1)

    def act(self, repo):
        with self._origin() as origin:
            origin.copy("work", to=repo)


class ImportTar(Scene):
    def prepare(self):
        super().prepare()
        with self._origin() as origin:
            origin.export(origin.pack(self.new), self.top / self.archive)

    archive = "new.tar"
    _origin = Copy._origin

    def act(self, repo):
        repo.import_(self.top / self.archive, name="work")


class ImportBundle(ImportTar):
    archive = "new.vhs"


class ImportImage(ImportTar):
    archive = "image"

    def prepare(self):
        Scene.prepare(self)
        with self._origin() as origin:
            origin.export(origin.pack(self.new), f"oci:{self.top / self.archive}", base=origin.pack(self.old))


class PullImage(ImportTar):
    def prepare(self):
        Scene.prepare(self)
        (folder := self.top / "registry").mkdir()
        self._image = f"docker://{self.servers.enter_context(start_registry(folder))}/image:new"
        with self._origin() as origin:
            origin.export(origin.pack(self.new), self._image, base=origin.pack(self.old), plain_http=True)

    def act(self, repo):
        repo.import_(self._image, name="work", plain_http=True)


class ExportImage(Scene):
    """Adds a tag to a layout, which lies beside the repository so that it is put back with that."""

    fresh_name = None

    def prepare(self):
        super().prepare()
        self._layout = self.location / "layout"
        with self.open() as repo:
            repo.export("work", f"oci:{self._layout}:old")
            self.acknowledged[repo.pack(self.new, name="next").id] = "new"

    def act(self, repo):
        repo.export("next", f"oci:{self._layout}:new", base="work")

    def check_whole(self, succeeded):
        for tag in ("old", "new"):
            with suppress(vhs.NotFoundError) if tag == "new" and not succeeded else nullcontext():
                self._assert_tagged(tag)

    def check_done(self):
        self._assert_tagged("new")

    def _assert_tagged(self, tag):
        with vhs.Repository(MemoryStore(), True, Host(CacheFolder(str(self._cold)), 1)) as other:
            self._assert_holds(other, other.import_(f"oci:{self._layout}:{tag}"), tag)


class Gc(Scene):
    """Has a name to expire a snapshot of, a pack to delete and a pack to compact."""

    def prepare(self):
        with self.open() as repo:
            repo.forget(repo.pack(write_tree(self.top / "junk", {"file": noise(1000, 7)})))
            repo.pack(self.old, name="work")
            self.acknowledged[repo.pack(self.new, name="work").id] = "new"
            repo.name_set("work", keep_last=1)

    def act(self, repo):
        repo.gc(thorough=True)

    def check_done(self):
        super().check_done()
        packs = b"".join(data or b"" for data in contents(self.location / "packs").values())
        assert noise(1000, 7)[:50] not in packs and noise(2000, 1)[:50] not in packs


SCENES = {
    scene.__name__: scene
    for scene in (
        Pack,
        FirstPack,
        Restore,
        FirstRestore,
        Edit,
        Graft,
        Merge,
        Purge,
        Fork,
        ForkWithConfig,
        Adopt,
        Copy,
        ImportTar,
        ImportBundle,
        ImportImage,
        PullImage,
        ExportImage,
        Gc,
    )
}
