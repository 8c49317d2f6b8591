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
ENDINGS = [*[""] * 12, "  ", "\\ ", "\\  ", "\t", "\n\ufeffc", "\n#a"]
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


def random_file(choice, least):
    end = choice.choice(["\n", "\n", "\r\n"])
    lines = [random_pattern(choice) + choice.choice(ENDINGS) for _ in range(choice.randint(least, 4))]
    return (choice.choice(["", "", "\ufeff"]) + end.join(lines) + choice.choice(["", end, end * 2])).encode()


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
        text = random_file(choice, 1)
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
    assert telling > 75


def test_nested_ignore_files_leave_out_what_git_does(git, source, repo):
    choice = random.Random(1)
    for _ in range(40):
        folder = source / choice.choice(["", "a", "a/b", "b", "ab/a/b"])
        (folder / ".vhsignore").write_bytes(random_file(choice, 0))
        expected = git("ls-files", "-z", "--others", "--exclude-per-directory=.vhsignore")
        saved = repo.pack(source, name="work")
        assert {path for path in paths_in(repo, saved) if (source / path).is_file()} == expected
        assert repo.restore(saved, source, overwrite=True, dry_run=True).changes == ()


def test_nested_files_mean_what_git_check_ignore_says(git, source, repo):
    choice = random.Random(2)
    for _ in range(40):
        folder, text = source / choice.choice(["", "a", "a/b", "b", "ab/a/b"]), random_file(choice, 0)
        write_tree(folder, {".gitignore": text, ".vhsignore": text})
        saved = set(paths_in(repo, repo.pack(source, name="work")))
        expected = git("check-ignore", "--stdin", "-z", paths=(f"./{path}" for path in FILES))
        assert {f"./{path}" for path in FILES if path not in saved} == expected


@pytest.mark.parametrize("text", [b"c\r\n", b"\xef\xbb\xbfc", b"c  \n", b"\xef\xbb\xbfc \r\nd\r\n"])
def test_crlf_a_bom_and_trailing_spaces_are_not_part_of_a_pattern(repo, source, text):
    write_tree(source, {"a/.vhsignore": text, "a/c": "", "a/c ": ""})
    assert paths_in(repo, repo.pack(source)) == ["a", "a/.vhsignore", "a/c "]


def test_no_pattern_takes_exponential_time():
    assert not _core.is_ignored(b"*a" * 100 + b"b", b"a" * 255, False)
    assert not _core.is_ignored(b"**/a/" * 50 + b"b", b"a/" * 200 + b"a", False)
    assert not _core.is_ignored(b"*[" + b"[:x" * 340_000 + b"]b", b"a" * 255, False)
