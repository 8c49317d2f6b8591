"""git as the judge of patches and merges, and random trees of the kinds of entry that it knows."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.support.needs import need_program

NAMES = ["a", "b", "c", "with space", 'q"\\\t\n', "é\udcff", "a.b"]
COMMON_LINES = [b"\n", b"}\n", b"    return 0\n"]


class Git:
    """A bare repository. A tree is a dict of paths, each with a git mode and its bytes."""

    def __init__(self, folder):
        need_program("git")
        self._folder = folder
        self("init", "--quiet", "--bare")

    def __call__(self, *words, status=(0,), **settings):
        who = {
            f"GIT_{role}_{field}": "test" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")
        }
        own = {"GIT_DIR": str(self._folder), "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        env = {"PATH": os.environ["PATH"], **own, **who}
        done = subprocess.run(["git", *words], env=env, capture_output=True, **settings)
        assert done.returncode in status, done.stderr
        return done.stdout

    def commit(self, top, *parents):
        (self._folder / "index").unlink(missing_ok=True)
        self("--work-tree=.", "add", "--all", cwd=top)
        above = [word for parent in parents for word in ("-p", parent)]
        return self("commit-tree", self("write-tree").strip(), *above, "-m", top.name).strip()

    def merge(self, top, theirs, *options):
        """Merge into the commit that was made last, of `top`. Return the paths that conflict."""
        run = ["--work-tree=.", "merge", "--no-ff", "--no-commit", "-Xno-renames", *options, theirs]
        self(*run, cwd=top, status=(0, 1))
        unmerged = self("ls-files", "--unmerged", "-z").split(b"\0")[:-1]
        self("--work-tree=.", "merge", "--quit", cwd=top)
        # It moves a file aside that is in a directory's way.
        return {os.fsdecode(line.partition(b"\t")[2].partition(b"~")[0]) for line in unmerged}


def write(top, tree):
    shutil.rmtree(top, ignore_errors=True)
    top.mkdir()
    for name, (mode, data) in tree.items():
        (path := top / name).parent.mkdir(parents=True, exist_ok=True)
        if mode == "link":
            os.symlink(data, path)
        else:
            path.write_bytes(data)
            path.chmod(mode)
    return top


def read(top):
    found = {}
    for folder, folders, files in os.walk(top):
        for path in (Path(folder, name) for name in folders + files):
            if path.is_symlink():
                found[str(path.relative_to(top))] = "link", os.readlink(bytes(path))
            elif path.is_file():
                found[str(path.relative_to(top))] = path.stat().st_mode & 0o777, path.read_bytes()
    return found


def random_lines(choice, count, repeats):
    return [
        choice.choice(COMMON_LINES) if choice.random() < repeats else b"line %d\r\n" % choice.randrange(10**9)
        for _ in range(count)
    ]


def edited_text(choice, data, repeats):
    lines = data.splitlines(keepends=True)
    for _ in range(choice.randint(1, 3)):
        at = choice.randint(0, len(lines))
        lines[at : at + choice.randrange(3)] = random_lines(choice, choice.randrange(3), repeats)
    return b"".join(lines)[: -1 if choice.random() < 0.1 else None]


def random_entry(choice, repeats):
    kind = choice.choice(["text"] * 5 + ["binary", "link", "empty"])
    if kind == "link":
        return kind, b"target %d" % choice.randrange(3)
    text = b"".join(random_lines(choice, choice.randrange(60), repeats))
    return 0o644, {"text": text, "binary": b"\0" + choice.randbytes(choice.randrange(200)), "empty": b""}[
        kind
    ]


def edited(choice, tree, count, repeats=0.0):
    """Make a copy with some edits. A share of the new lines are `repeats` of a few common ones."""
    tree = dict(tree)
    for _ in range(count):
        path, action = choice.choice(sorted(tree) or [""]), choice.choice("aaeeeeemrrd")
        if action == "a" or not path:
            path = "/".join(choice.choices(NAMES, k=choice.randint(1, 3)))
            in_the_way = [
                old for old in tree if f"{path}/".startswith(f"{old}/") or old.startswith(f"{path}/")
            ]
            tree = {old: tree[old] for old in tree if old not in in_the_way} | {
                path: random_entry(choice, repeats)
            }
        elif action == "d":
            tree = {old: tree[old] for old in tree if not old.startswith(os.path.dirname(path) + "/")}
        elif action == "r":
            del tree[path]
        elif tree[path][0] == "link":
            tree[path] = random_entry(choice, repeats)
        elif action == "m":
            tree[path] = tree[path][0] ^ 0o111, tree[path][1]
        else:
            tree[path] = tree[path][0], edited_text(choice, tree[path][1], repeats)
    return tree
