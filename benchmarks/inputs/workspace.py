"""Build `workspace`: a web project's node_modules beside a Python virtual environment."""

import json
import sys
from pathlib import Path

from benchmarks.programs import copy_exactly, find_program, run_program

NPM_PACKAGES = {
    "next": "15",
    "react": "19",
    "react-dom": "19",
    "typescript": "5",
    "eslint": "9",
    "eslint-config-next": "15",
    "tailwindcss": "3",
    "lodash": "4",
    "date-fns": "4",
}
PYTHON_PACKAGES = ["numpy", "pandas", "django", "requests"]


def build_workspace(directory: Path) -> None:
    npm = find_program("npm")
    directory.mkdir()
    manifest = {"name": "workspace", "private": True, "dependencies": NPM_PACKAGES}
    (directory / "package.json").write_text(json.dumps(manifest, indent=2) + "\n")
    run_program([npm, "install", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=directory)
    run_program([sys.executable, "-m", "venv", directory / "venv"])
    run_program([directory / "venv/bin/python", "-m", "pip", "install", *PYTHON_PACKAGES])


def build_copies(directory: Path, tree: Path, count: int) -> None:
    """Tools that deduplicate store the bytes once, but still have every entry to list and to restore."""
    directory.mkdir()
    for number in range(count):
        copy_exactly(tree, directory / f"copy-{number}")
