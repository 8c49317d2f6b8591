"""What each release wrote opens whole in this version. If a test here fails, fix vhs and not the fixtures."""

import json
import lzma
import tarfile

import pytest

import vhs
from tests.frozen.description import FIXTURES, describe, digest_of, within_reach
from tests.support.trees import write_tree

# Lines are only ever added.
RELEASES = {
    "1.0.0": "99db4a1d4a1b686673fcbf6ac7cf711ac89eeee8bb76a7c909848e4d8291c7e5",
    "1.1.0": "60caa26dfefc65cf8da54ae310c4b951c6ade1851e7315d208edda6b56a8c51f",
}


class Fixture:
    """A copy of one repository, with what was recorded when it was written."""

    def __init__(self, release, kind, folder):
        self._stem, self._folder, self._restores = FIXTURES / release / kind, folder, 0
        self.recorded = json.loads(lzma.decompress(self.path(".json.xz").read_bytes()))
        self._key = {"key_file": self.path(".key")} if kind == "encrypted" else {}
        with tarfile.open(self.path(".tar.xz")) as archive:
            archive.extraction_filter = getattr(tarfile, "tar_filter", None)  # Python 3.11.4 brought it.
            archive.extractall(folder)

    def path(self, ending):
        return self._stem.with_name(self._stem.name + ending)

    def open(self, location="repo", cache="cache", **options):
        return vhs.Repository.open(
            self._folder / location, cache_dir=self._folder / cache, **self._key, **options
        )

    def restore_and_compare(self, repo, recorded_id, ref=None):
        self._restores += 1
        repo.restore(ref or recorded_id, target := self._folder / f"restored-{self._restores}")
        assert within_reach(describe(target)) == within_reach(self.recorded["trees"][recorded_id])
        return target


@pytest.fixture(params=[f"{release} {kind}" for release in RELEASES for kind in ("plain", "encrypted")])
def old(request, tmp_path):
    return Fixture(*request.param.split(), tmp_path)


def assert_has_fields(result, recorded):
    """A later version may have more."""
    assert json.loads(json.dumps({field: getattr(result, field) for field in recorded})) == recorded


def test_no_fixture_has_changed():
    assert {folder.name: digest_of(folder) for folder in FIXTURES.iterdir()} == RELEASES


def test_all_is_listed_and_restored_as_it_was_recorded(old):
    with old.open() as repo:
        for listing in ("list", "name_list", "pin_list", "tree"):
            for item, recorded in zip(getattr(repo, listing)(), old.recorded[listing], strict=True):
                assert_has_fields(item, recorded)
        for snapshot_id, recorded in old.recorded["snapshots"].items():
            assert_has_fields(repo.show(snapshot_id), recorded)
            old.restore_and_compare(repo, snapshot_id)
        for snapshot_id, config in old.recorded.get("configs", {}).items():
            assert repo.show(snapshot_id).config == config
        assert repo.show("team/work").id == repo.list(name="team/work")[0].id == old.recorded["thin"]
        assert repo.cat("team/work", "src/app.py") == b"three"
        assert repo.verify(read_data=True).snapshots == repo.du().snapshots == len(old.recorded["trees"])


def test_leases_and_exclusions_still_hold(old):
    with old.open() as repo:
        for name, token in old.recorded["leases"].items():
            with pytest.raises(vhs.ConflictError):
                repo.name_set(name, "raw")
            repo.name_set(name, "raw", lease=token)
        target = old.restore_and_compare(repo, old.recorded["thin"])
        write_tree(target, {".env": "kept", "src/app.pyc": "kept", "other": "removed"})
        assert repo.restore("team/work", target, overwrite=True).removed == 1


def test_saving_on_top_and_collecting_lose_nothing(old, tmp_path):
    with old.open() as repo:
        saved = {}
        for name in ("team/work", "disk", "vm"):
            parent = repo.show(name).id
            target = old.restore_and_compare(repo, parent)
            with open(target / "new" if target.is_dir() else target, "ab") as file:
                file.write(b"a later version")
            snapshot = repo.pack(target, name=name)
            assert snapshot.parent == parent
            saved[snapshot.id] = describe(target)
        done = repo.gc(thorough=True)
        assert (done.expired_snapshots, done.writers_cleared) == ((old.recorded["due"],), 1)
        assert done.packs_deleted
    del old.recorded["trees"][old.recorded["due"]]
    old.recorded["trees"] |= saved
    with old.open(cache="empty cache") as repo:
        repo.verify(read_data=True)
        for snapshot_id in old.recorded["trees"]:
            old.restore_and_compare(repo, snapshot_id)


def test_bundles_are_read_and_imported(old):
    with old.open(old.path("-full.vhs")) as bundle:
        bundle.verify(read_data=True)
        old.restore_and_compare(bundle, old.recorded["full"])
    with old.open("new", create=True) as repo:
        for kind in ("full", "thin"):
            imported = repo.import_(old.path(f"-{kind}.vhs"))
            recorded = old.recorded["snapshots"][old.recorded[kind]]
            assert_has_fields(
                imported, {field: recorded[field] for field in ("created_ns", "tags", "excludes")}
            )
            old.restore_and_compare(repo, old.recorded[kind], imported)
