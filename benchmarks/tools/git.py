"""git as a snapshot tool: add everything and commit, with the repository outside the tree."""

import os
from pathlib import Path

from benchmarks.compare import Fidelity
from benchmarks.figures import Figures
from benchmarks.programs import Command, find_program
from benchmarks.tools.tool import Tool

CONFIGURATION = """
[core]
    compression = 1
    fsync = committed
    fsyncMethod = batch
[feature]
    manyFiles = true
[gc]
    auto = 0
[maintenance]
    auto = false
[user]
    name = benchmark
    email = benchmark@example.invalid
"""


class Git(Tool):
    name = "git"
    fidelity = Fidelity.CONTENT

    def own_environment(self) -> dict[str, str]:
        return {
            "GIT_DIR": str(self.setting.folder),
            "GIT_INDEX_FILE": str(self.setting.cache / "index"),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
        }

    def create(self) -> None:
        self.run([[find_program("git"), "init", "--quiet", "--bare"]])
        with (self.setting.folder / "config").open("a") as configuration:
            configuration.write(CONFIGURATION)
        # A tree's own .gitattributes would have git rewrite line ends.
        (self.setting.folder / "info").mkdir(exist_ok=True)
        (self.setting.folder / "info/attributes").write_text("* -text -ident -working-tree-encoding\n")

    def save(self, source: Path) -> Figures:
        add = self._git("add", "--all", "--force")
        commit = self._git("commit", "--quiet", "--untracked-files=no", "--message=save")
        return self.run([add], [commit], cwd=source).figures

    def restore(self, target: Path) -> Figures:
        target.mkdir()
        return self.run([self._git("read-tree", "--reset", "-u", "HEAD")], cwd=target).figures

    def _git(self, *arguments: str) -> Command:
        return [find_program("git"), "--work-tree=.", *arguments]
