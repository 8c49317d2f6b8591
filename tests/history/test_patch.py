"""`diff --patch` and `--stat`, held to git."""

import random

import pytest

from tests.support import git as trees
from tests.support.git import Git
from tests.support.reads import cold
from tests.support.trees import noise, write_tree
from vhs.history import lines


def patch_of(repo, old, new, **options):
    found = repo.diff(old, new, patch=True, **options)
    return "".join(item.patch for item in found).encode(errors="surrogateescape")


@pytest.mark.parametrize("seed", range(4))
def test_git_applies_the_patch_of_random_edits_both_ways(repo, tmp_path, seed):
    choice, git = random.Random(seed), Git(tmp_path / "git")
    for _ in range(12):
        old = trees.edited(choice, {}, 40, repeats=0.4)
        new = trees.edited(choice, old, 12, repeats=0.4)
        top, other = trees.write(tmp_path / "old", old), trees.write(tmp_path / "new", new)
        first = repo.pack(top)
        patch = patch_of(repo, first, repo.pack(other))
        assert patch == patch_of(repo, first, other)
        for options, expected in (([], new), (["--reverse"], old)):
            if options and any("type" in item.aspects for item in repo.diff(first, other)):
                continue  # git cannot reverse its own patch of those.
            git("--work-tree=.", "apply", "--allow-empty", *options, input=patch, cwd=top)
            assert trees.read(top) == expected


def test_files_from_anywhere_in_many_frames_are_patched_in_batches(repo, source, tmp_path, monkeypatch):
    monkeypatch.setattr("vhs.snapshot.files._FILES_AT_ONCE", 200_000)
    choice = random.Random(0)
    old = {f"{at:03}": b"\0" * (at % 2) + choice.randbytes(20_000).hex("\n", 30).encode() for at in range(90)}
    new = {name: data + b"more\n" * (int(name) % 5 == 0) for name, data in old.items()}
    write_tree(source, old)
    write_tree(other := tmp_path / "other", new)
    patch = patch_of(repo, repo.pack(source), repo.pack(other))
    Git(tmp_path / "git")("--work-tree=.", "apply", input=patch, cwd=source)
    assert {file.name: file.read_bytes() for file in source.iterdir()} == new


def test_a_binary_file_that_keeps_most_of_its_bytes_is_a_delta(repo, source, tmp_path):
    data = b"\0" + noise(200_000)
    edits = {
        "appended": data + noise(300, 1),
        "prepended": noise(127, 2) + data,
        "cut": data[:150_000],
        "hollowed": data[:65_536] + data[66_000:],
        "changed": data[:70_000] + b"?" + data[70_001:],
    }
    old, new = dict.fromkeys(edits, data) | {"zeros": bytes(9)}, edits | {"zeros": bytes(10)}
    tops = write_tree(source, old), write_tree(tmp_path / "other", new)
    patch = patch_of(repo, *map(repo.pack, tops))
    assert patch.count(b"\ndelta ") == 2 * len(old) and len(patch) < 80_000
    for options, expected in (([], new), (["--reverse"], old)):
        Git(tmp_path / "git")("--work-tree=.", "apply", *options, input=patch, cwd=source)
        assert {file.name: file.read_bytes() for file in source.iterdir()} == expected


def without_binary_data(patch):
    """zlib's versions compress differently."""
    return [part.partition(b"GIT binary patch\n")[:2] for part in patch.split(b"diff --git")]


def test_the_patch_and_the_counts_are_git_s_own(repo, tmp_path):
    choice, git = random.Random(0), Git(tmp_path / "git")
    for _ in range(20):
        old = trees.edited(choice, {}, 40)
        tops = (
            trees.write(tmp_path / "old", old),
            trees.write(tmp_path / "new", trees.edited(choice, old, 12)),
        )
        saved, commits = list(map(repo.pack, tops)), list(map(git.commit, tops))
        wanted = git("diff", "--no-renames", "--binary", *commits)
        assert without_binary_data(patch_of(repo, *saved)) == without_binary_data(wanted)
        counts = git("diff", "--no-renames", "--numstat", "-z", *commits).decode(errors="surrogateescape")
        assert counts == "".join(
            f"{item.lines_added}\t{item.lines_removed}\t".replace("None", "-") + f"{item.path}\0"
            for item in repo.diff(*saved, stat=True)
        )


@pytest.mark.parametrize(
    "data", [b"x" * (lines.MAX_LINE + 1), b"\n" * (lines.MAX_LINES + 1), b"line\n" * 100 + b"\0"], ids=len
)
def test_a_huge_line_or_too_many_are_binary(repo, source, data):
    first = repo.pack(write_tree(source, {"file": "text\n"}))
    (item,) = repo.diff(first, repo.pack(write_tree(source, {"file": data})), patch=True)
    assert item.lines_added is None and "GIT binary patch" in item.patch


def test_a_huge_file_is_not_read(repo, source, caplog):
    first = repo.pack(write_tree(source, {"huge": noise(lines.MAX_TEXT + 1), "same": noise(1 << 20, 1)}))
    (source / "same").chmod(0o755)
    second = repo.pack(write_tree(source, {"huge": noise(lines.MAX_TEXT + 2, 2)}))
    with cold(repo) as (opened, lengths):
        assert patch_of(opened, first, second) == (
            b"diff --git a/huge b/huge\nBinary files a/huge and b/huge differ\n"
            b"diff --git a/same b/same\nold mode 100644\nnew mode 100755\n"
        )
    assert 0 < sum(lengths) < 50_000 and "lacks the data of huge" in caplog.text
    assert [item.path for item in repo.diff(first, second, stat=True, content_only=True)] == ["huge"]


@pytest.mark.parametrize("edits", [50, 60_000])
def test_long_texts_are_aligned_within_bounds(edits):
    choice = random.Random(edits)
    old = [b"%d\n" % choice.randrange(500) for _ in range(100_000)]
    new = old.copy()
    for at in choice.sample(range(len(old)), edits):
        new[at] = b"%d\n" % choice.randrange(500)
    hunks, patched = lines.hunks_between(old, new), old.copy()
    for hunk in reversed(hunks):
        patched[hunk.old_start : hunk.old_stop] = new[hunk.new_start : hunk.new_stop]
    assert patched == new and len(hunks) == (50 if edits == 50 else 1)


def test_the_command(cli, repo, source):
    repo.pack(write_tree(source, {"text": b"one\n\xff\n", "gone": "x\n"}), name="old")
    (source / "gone").unlink()
    repo.pack(write_tree(source, {"text": b"one\n\xfe\nthree", "image": b"\0\1"}), name="new")
    assert cli("diff", "old", "new", "--patch", text=False).stdout == patch_of(repo, "old", "new")
    assert b"-\xff\n+\xfe\n+three\n\\ No newline" in patch_of(repo, "old", "new")
    assert cli("diff", "old", "new", "--stat", "--exit-code", status=1).stdout.splitlines() == [
        " gone  |   1 -",
        " image | Bin 0 -> 2 bytes",
        " text  |   3 ++-",
        " 3 files changed, 2 insertions(+), 2 deletions(-)",
    ]
    (source / "text").touch()
    assert not cli("diff", "new", source, "--patch", "--stat", "--exit-code").stdout
    (item,) = cli.json("diff", "old", "new", "--patch", "--path", "gone")["items"]
    assert item["patch"].endswith("@@ -1 +0,0 @@\n-x\n") and item["lines_removed"] == 1
