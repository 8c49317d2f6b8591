"""The code blocks of the README and the docs."""

import re
from pathlib import Path
from typing import NamedTuple

TOP = Path(__file__).parents[2]
PAGES = [TOP / "README.md", *sorted(TOP.glob("docs/*.md"))]


class Block(NamedTuple):
    place: str
    language: str
    text: str

    def commands(self):
        """Of a `sh` or a `console` block. A command goes on after a backslash, or over indented lines."""
        if self.language == "console":
            return re.findall(r"^\$ (.*)", self.text, re.MULTILINE)
        return re.findall(r"^\S(?:.*(?:\\\n|\n(?= )))*.*", self.text, re.MULTILINE)

    def shown_output(self):
        return re.sub(r"^\$ .*\n", "", self.text, flags=re.MULTILINE)


def all_blocks():
    for page in PAGES:
        text = page.read_text()
        for found in re.finditer(r"^( *)```(\w*).*\n((?s:.*?))^ *```", text, re.MULTILINE):
            line = text.count("\n", 0, found.start()) + 1
            yield Block(f"{page.name}:{line}", found[2], re.sub(f"(?m)^{found[1]}", "", found[3]))
