"""Random trees through random edits, saves and rollbacks, against fingerprints taken without vhs."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

import vhs
from benchmarks.compare import fingerprint
from tests.support.random_edits import EDITS, Editor, picks
from tests.support.saves import manifest_root
from tests.support.trees import assert_same_tree

patterns = st.lists(st.sampled_from(["a", "b/", "/c", "a*", "n1*", "!a.b", "*/*"]), min_size=1, max_size=3)


class Sandbox(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.home = Path(tempfile.mkdtemp(prefix="vhs-test-"))
        self.work, self.outside = self.home / "work", self.home / "outside"
        self.work.mkdir()
        self.outside.mkdir()
        self.repo = vhs.Repository.open(self.home / "repo", create=True, cache_dir=self.home / "cache")
        self.saved = []

    def teardown(self):
        try:
            self.repo.verify(read_data=True)
        finally:
            self.repo.close()
            shutil.rmtree(self.home)

    def edit(self, edits):
        Editor(self.work, self.outside).apply(edits)

    @initialize(edits=st.lists(EDITS, min_size=8, max_size=16))
    def start(self, edits):
        self.save(edits, named=True, forget=False)

    @rule(
        edits=st.lists(EDITS, max_size=5), named=st.booleans(), forget=st.sampled_from([False] * 4 + [True])
    )
    def save(self, edits, named, forget):
        self.edit(edits)
        if forget:
            shutil.rmtree(self.home / "cache")
        snapshot = self.repo.pack(self.work, name="work" if named else None, strict=True)
        self.saved.append((snapshot, fingerprint(self.work)))
        assert snapshot.entries == len(self.saved[-1][1])
        self.check_against_a_full_read(snapshot)

    @rule(edits=st.lists(EDITS, max_size=3), exclude=patterns)
    def save_some(self, edits, exclude):
        self.edit(edits)
        self.check_against_a_full_read(self.repo.pack(self.work, exclude=exclude, strict=True), exclude)

    @rule(edits=st.lists(EDITS, max_size=5), which=picks, keep=patterns)
    def roll_back_but_keep(self, edits, which, keep):
        self.edit(edits)
        with suppress(vhs.TargetError):  # A kept path is in the way.
            self.repo.restore(self.saved[which % len(self.saved)][0], self.work, overwrite=True, keep=keep)
        self.check_against_a_full_read(self.repo.pack(self.work, strict=True))

    def check_against_a_full_read(self, snapshot, exclude=None):
        with vhs.Repository.open(self.repo.location, cache_dir=self.home / "other-cache") as other:
            reread = other.pack(self.work, rehash=True, parent=snapshot, exclude=exclude)
            assert manifest_root(other, reread).content_id == manifest_root(other, snapshot).content_id

    @rule(edits=st.lists(EDITS, max_size=5), which=picks, forget=st.sampled_from([False] * 3 + [True]))
    def roll_back(self, edits, which, forget):
        self.edit(edits)
        if forget:
            shutil.rmtree(self.home / "cache")
        snapshot, expected = self.saved[which % len(self.saved)]
        outside = fingerprint(self.outside)
        planned = self.repo.restore(snapshot, self.work, overwrite=True, dry_run=True)
        done = self.repo.restore(snapshot, self.work, overwrite=True)
        assert_same_tree(expected, self.work)
        assert_same_tree(outside, self.outside)
        assert (planned.created, planned.updated, planned.removed) == (
            done.created,
            done.updated,
            done.removed,
        )

    @rule(which=picks)
    def move_to_a_new_directory(self, which):
        snapshot, expected = self.saved[which % len(self.saved)]
        shutil.rmtree(self.work)
        self.repo.restore(snapshot, self.work)
        assert_same_tree(expected, self.work)

    @rule(which=picks, number=picks, edits=st.lists(EDITS, max_size=3))
    def roll_back_one_path(self, which, number, edits):
        self.edit(edits)
        snapshot, expected = self.saved[which % len(self.saved)]
        path = sorted(expected)[number % len(expected)]
        self.repo.restore(snapshot, self.work, overwrite=True, path=path)
        found = fingerprint(self.work)
        for name in expected.keys() | found.keys():
            if name == path or name.startswith(f"{path}/"):
                assert {**found[name]._asdict(), "first_hard_link": ""} == {
                    **expected[name]._asdict(),
                    "first_hard_link": "",
                }


TestSandbox = Sandbox.TestCase
TestSandbox.settings = settings(
    max_examples=int(os.environ.get("VHS_TEST_EXAMPLES", 15)),
    stateful_step_count=10,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
