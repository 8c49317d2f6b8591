"""Trees whose .vhsignore files are not to be trusted."""

import pytest

import vhs
from tests.support.saves import paths_in
from tests.support.trees import write_tree

TOO_LARGE = "*\n" * (1 << 20)
hostile = pytest.mark.parametrize("rules", ["*\n", TOO_LARGE], ids=["everything", "too large"])


def changes(found):
    return [(item.change, item.path) for item in found]


@hostile
def test_a_diff_and_a_rollback_ignore_no_more_than_the_save_did(cli, repo, source, rules):
    write_tree(source, {"in/.vhsignore": rules, "in/old": ""})
    saved = cli.json("pack", source, "--no-ignore-files")["id"]
    assert paths_in(repo, saved) == ["in", "in/.vhsignore", "in/old"]
    write_tree(source, {"in/new": ""})
    assert changes(repo.diff(saved, source, content_only=True)) == [("added", "in/new")]
    assert repo.restore(saved, source, overwrite=True).removed == 1
    assert not repo.diff(saved, source)


@hostile
def test_a_new_ignore_file_hides_nothing_from_a_diff_that_is_told_so(cli, repo, source, rules):
    saved = repo.pack(source, ignore_files=False)
    write_tree(source, {".vhsignore": rules, "new": ""})
    found = cli.json("diff", saved.id, source, "--content-only", "--no-ignore-files")["items"]
    assert [item["path"] for item in found] == [".vhsignore", "new"]
    assert repo.restore(saved, source, overwrite=True).removed == 2


def test_a_diff_names_the_way_past_an_ignore_file_that_is_too_large(repo, source):
    saved = repo.pack(source)
    with pytest.raises(vhs.SourceError, match="at most 1 MiB; compare with --no-ignore-files"):
        repo.diff(saved, write_tree(source, {".vhsignore": TOO_LARGE}))


def test_saves_of_one_tree_may_take_turns_at_applying_them(repo, source):
    write_tree(source, {".vhsignore": "out\n", "out/a": ""})
    for applied in (True, False, True, False):
        saved = repo.pack(source, name="work", ignore_files=applied)
        assert ("out/a" in paths_in(repo, saved)) != applied
        assert not repo.diff(saved, source)
