"""Ignore patterns, against git."""

import itertools
import os
import random
import subprocess

import pytest

from tests.support.needs import need_program
from tests.support.saves import paths_in
from tests.support.trees import write_tree
from vhs import _core

FOLDERS = ["a", "b", "ab"]
LEAVES = ["a.c", "c", "ba", "B", "1", "a b", "c ", "#c", "!c", "*", "[a]", "a-", "\\", "é", "]", "^"]
FILES = [
    "/".join((*folders, leaf))
    for depth in range(4)
    for folders in itertools.product(FOLDERS, repeat=depth)
    for leaf in (LEAVES if depth < 2 else LEAVES[:2])
]
ITEMS = [*"aabbc**?", ".c", " ", "\\ ", "\\#", "\\!", "\\*", "\\", "é", "[", "]", "-", "#", "!"]
SETS = [
    "[ab]",
    "[!a]",
    "[^a]",
    "[a-c]",
    "[c-a]",
    "[]]",
    "[a-]",
    "[[:alpha:]]",
    "[[:digit:]x]",
    "[[:no:]]",
    "[\\]]",
]


def random_pattern(choice):
    def name():
        if choice.random() < 0.6:
            return choice.choice([*FOLDERS, "*", "**", "**", "***", "c", "*.c"])
        # Before 2.52, git took the stars of `a**/` for a whole name, against its own manual.
        return "".join(choice.choices(ITEMS + SETS, k=choice.randint(1, 3))).replace("**", "*")

    body = "/".join(name() for _ in range(choice.choice([1, 1, 2, 2, 3, 4])))
    return (
        choice.choice(["", "", "", "/", "!", "!", "!/"]) + body + choice.choice(["", "", "", "/", " ", "\r"])
    )


@pytest.fixture
def git(source, tmp_path):
    need_program("git")
    write_tree(source, dict.fromkeys(FILES, ""))
    env = {"PATH": os.environ["PATH"], "GIT_DIR": str(tmp_path / "git"), "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(["git", "init", "-q", "--bare"], env=env, check=True)

    def run(*words, paths=()):
        given = "".join(f"{path}\0" for path in paths).encode()
        done = subprocess.run(
            ["git", "--work-tree=.", *words], cwd=source, env=env, input=given, capture_output=True
        )
        assert done.returncode in (0, 1), done.stderr
        return set(done.stdout.decode().split("\0")[:-1])

    return run


def test_patterns_mean_what_git_check_ignore_says(git, source):
    choice = random.Random(0)
    telling = 0
    for _ in range(300):
        text = "\n".join(random_pattern(choice) for _ in range(choice.randint(1, 4))).encode()
        (source / ".gitignore").write_bytes(text)

        def is_ignored(path, text=text):
            names = path.encode().split(b"/")
            return any(
                _core.is_ignored(text, b"/".join(names[:depth]), depth < len(names))
                for depth in range(1, len(names) + 1)
            )

        expected = git("check-ignore", "--stdin", "-z", paths=(f"./{path}" for path in FILES))
        assert {f"./{path}" for path in FILES if is_ignored(path)} == expected, text
        telling += 0 < len(expected) < len(FILES)
    assert telling > 100


def test_nested_ignore_files_leave_out_what_git_does(git, source, repo):
    choice = random.Random(1)
    for _ in range(40):
        folder = source / choice.choice(["", "a", "a/b", "b", "ab/a/b"])
        (folder / ".vhsignore").write_text(
            "\n".join(random_pattern(choice) for _ in range(choice.randint(0, 3)))
        )
        expected = git("ls-files", "-z", "--others", "--exclude-per-directory=.vhsignore")
        saved = repo.pack(source, name="work")
        assert {path for path in paths_in(repo, saved) if (source / path).is_file()} == expected
        assert repo.restore(saved, source, overwrite=True, dry_run=True).changes == ()


def test_no_pattern_takes_exponential_time():
    assert not _core.is_ignored(b"*a" * 100 + b"b", b"a" * 255, False)
    assert not _core.is_ignored(b"**/a/" * 50 + b"b", b"a/" * 200 + b"a", False)
