"""`vhs tree`."""

from __future__ import annotations

from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable, Iterator

from vhs.catalog.syntax import short
from vhs.cli.browse import tags_text
from vhs.cli.options import Parser, open_repository
from vhs.cli.output import Console, local_time
from vhs.results.names import Relative
from vhs.runtime.messages import printable, some_of


def configure_tree(parser: Parser) -> None:
    parser.add_argument(
        "ref", nargs="?", metavar="REF", help="only its ancestors, siblings and descendants (default: all)"
    )
    parser.examples("vhs tree", "vhs tree attempt-7 --json")


def run_tree(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        relatives = repository.tree(arguments.ref)
    console.result(relatives, _drawing(relatives))


def _label(relative: Relative) -> str:
    parts = (
        short(relative.id),
        local_time(relative.created_ns),
        printable(relative.name or ""),
        "(forgotten)" if relative.forgotten else tags_text(relative.tags),
        f"(merges {short(relative.second_parent)})" if relative.second_parent else "",
        f"<- {some_of(relative.names)}" if relative.names else "",
    )
    return "  ".join(filter(None, parts))


def _drawing(relatives: Iterable[Relative]) -> Iterator[str]:
    """Draw the tree. An only child goes straight under its parent, so a long history stays at the left.

    A merge is drawn under its first parent, and an arrow to it under its second.
    """
    children: dict[str | None, list[tuple[str, str]]] = defaultdict(list)  # Each with its label.
    for relative in relatives:
        children[relative.parent].append((relative.id, _label(relative)))
        if relative.second_parent:
            children[relative.second_parent].append(("", f"╰→ merged into {short(relative.id)}"))
    for number, top in enumerate(children[None]):
        if number:
            yield ""
        ahead = [(top, "", "")]  # Each with what goes before it, and before the lines under it.
        while ahead:
            (node, label), lead, margin = ahead.pop()
            yield lead + label
            yield from (margin + arrow for child, arrow in children[node] if not child)
            if len(siblings := [each for each in children[node] if each[0]]) == 1:
                ahead.append((siblings[0], margin, margin))
            elif siblings:
                ahead.append((siblings[-1], margin + "└─ ", margin + "   "))
                ahead += [(child, margin + "├─ ", margin + "│  ") for child in reversed(siblings[:-1])]
