"""The harness deletes all of its scratch folder, and nothing else."""

import pytest

from benchmarks.errors import BenchmarkError
from benchmarks.scratch import OWNERSHIP_MARKER, open_scratch
from tests.support.trees import write_tree


def test_all_of_it_goes_and_no_symlink_is_followed(tmp_path):
    kept = write_tree(tmp_path / "kept", {"folder/file": "one"})
    with open_scratch(tmp_path / "work") as scratch:
        closed = write_tree(scratch.new_path("tree"), {"folder/file": "two"})
        for folder in (closed / "folder", closed):
            folder.chmod(0o500)
        scratch.new_path("file").write_text("three")
        scratch.new_path("link").symlink_to(kept)
    assert not (tmp_path / "work/scratch").exists()
    assert (kept / "folder/file").read_text() == "one"


@pytest.mark.parametrize("is_link", [False, True])
def test_a_folder_that_it_did_not_make_is_refused(tmp_path, is_link):
    folder = write_tree(tmp_path / ("other" if is_link else "scratch"), {"folder/file": "one"})
    if is_link:
        (folder / OWNERSHIP_MARKER).touch()
        (tmp_path / "scratch").symlink_to(folder)
    with pytest.raises(BenchmarkError, match="not made by this harness"), open_scratch(tmp_path):
        pass
    assert (folder / "folder/file").read_text() == "one"
