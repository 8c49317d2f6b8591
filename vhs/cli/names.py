"""`vhs fork`, `name` and `forget`."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from vhs.catalog.syntax import short
from vhs.cli.browse import add_paging_options, say_if_more, tags_text
from vhs.cli.config import add_config_options, config_arguments
from vhs.cli.options import Parser, open_repository, pairs
from vhs.cli.output import Console, columns, counted, local_time
from vhs.errors import UsageError
from vhs.results.names import Name
from vhs.runtime.messages import printable, some_of

if TYPE_CHECKING:
    from vhs.catalog.names.settings import KeepLast


def count(text: str) -> KeepLast:
    """Parse `--keep-last`. argparse quotes this function's name when it refuses a value."""
    return "all" if text == "all" else int(text)


def _add_settings(parser: Parser) -> None:
    parser.add_repeated("--tag", "K=V", "label the name")
    parser.add_argument(
        "--keep-last", type=count, metavar="N", help="let gc forget all but its N newest snapshots; or `all`"
    )
    parser.add_argument(
        "--expires", metavar="DURATION", help="let gc delete it this long after its last change; or `never`"
    )


def _add_lease_option(parser: Parser) -> None:
    parser.add_argument("--lease", metavar="TOKEN", help="the token of your lease on the name")


def configure_fork(parser: Parser) -> None:
    parser.usage = "vhs fork REF NAME... [OPTIONS]"
    parser.add_argument("ref", metavar="REF", help="where they start; its tags and retention are inherited")
    parser.add_argument("names", nargs="+", metavar="NAME", help="the names to make")
    _add_settings(parser)
    add_config_options(parser)
    parser.add_switch("--exist-ok", "leave a name that exists as it is, instead of failing")
    parser.examples(
        "vhs fork base agent-1 --exist-ok", "vhs fork base attempt-{1..100} --expires 1d --tag task=42"
    )


def run_fork(arguments: Namespace, console: Console) -> None:
    if arguments.env and any(name.partition("=")[0].isupper() and "=" in name for name in arguments.names):
        raise UsageError("one of the names looks like a variable; give each variable its own --env")
    with open_repository(arguments) as repository:
        forks = repository.fork(
            arguments.ref,
            arguments.names,
            tags=pairs(arguments.tag, "--tag"),
            keep_last=arguments.keep_last,
            expires=arguments.expires,
            exist_ok=arguments.exist_ok,
            **config_arguments(arguments),
        )
    console.result(forks)
    if made := [fork for fork in forks if fork.created]:
        console.summary(f"forked {printable(arguments.ref)} as {some_of([fork.name for fork in made])}")
    if existing := [fork.name for fork in forks if not fork.created]:
        console.summary(f"there already: {some_of(existing)}")


def configure_name(parser: Parser) -> None:
    listing = parser.add_action("list", "list names", _run_list)
    listing.add_argument("--prefix", default="", metavar="P", help="only those that start with this")
    listing.add_repeated("--tag", "K=V", "only those with this tag")
    add_paging_options(listing)
    listing.examples("vhs name list --prefix attempt-", "vhs name list --tag task=42 --json")

    setting = parser.add_action("set", "move a name, or change its tags and retention", _run_set)
    setting.add_argument("name", metavar="NAME")
    setting.add_argument("ref", nargs="?", metavar="REF", help="where it is to be (default: where it is)")
    _add_settings(setting)
    setting.add_repeated("--untag", "KEY", "take a tag away")
    setting.add_switch("--adopt", "make the state part of NAME's history, so that it outlives its own name")
    setting.add_argument("--if-current", metavar="ID", help="only if the name is at this snapshot")
    _add_lease_option(setting)
    setting.examples(
        "vhs name set agent-1 3f9a1c                                roll back",
        "vhs name set main attempt-7 --adopt --if-current 81be04    promote",
        "vhs name set agent-1 --keep-last 10 --expires 30d",
    )

    deleting = parser.add_action("delete", "delete names, and forget their snapshots", _run_delete)
    deleting.add_argument("names", nargs="+", metavar="NAME")
    _add_lease_option(deleting)
    deleting.examples("vhs name delete attempt-1 attempt-2")

    parser.examples("vhs name list", "vhs name set agent-1 3f9a1c", "vhs name delete agent-1")


def _remarks(name: Name) -> str:
    remarks = (
        f"keeps {name.keep_last}" if name.keep_last else "",
        "" if name.expires_ns is None else f"expires {local_time(name.expires_ns)}",
        "" if name.leased_until_ns is None else f"leased until {local_time(name.leased_until_ns)}",
        tags_text(name.tags),
    )
    return ", ".join(filter(None, remarks))


def _run_list(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        page = repository.name_list(
            prefix=arguments.prefix,
            tags=pairs(arguments.tag, "--tag"),
            limit=arguments.limit,
            cursor=arguments.cursor,
        )
    rows = [
        (printable(item.name), short(item.id), local_time(item.changed_ns), _remarks(item)) for item in page
    ]
    console.result(page, columns(rows))
    say_if_more(console, page.cursor)


def _run_set(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        name = repository.name_set(
            arguments.name,
            arguments.ref,
            tags=pairs(arguments.tag, "--tag"),
            untag=arguments.untag,
            keep_last=arguments.keep_last,
            expires=arguments.expires,
            adopt=arguments.adopt,
            if_current=arguments.if_current,
            lease=arguments.lease,
        )
    console.result(name)
    console.summary("; ".join(filter(None, (f"{name.name} is at {short(name.id)}", _remarks(name)))))


def _run_delete(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        deleted = repository.name_delete(arguments.names, lease=arguments.lease)
    console.result(deleted)
    forgotten = counted(sum(len(item.forgotten) for item in deleted), "snapshot")
    names = some_of([item.name for item in deleted])
    console.summary(f"deleted {names} and forgot {forgotten}; `vhs gc` frees the space")


def configure_forget(parser: Parser) -> None:
    parser.add_argument("ids", nargs="+", metavar="ID", help="a snapshot ID or a unique prefix of one")
    parser.examples("vhs forget 3f9a1c 81be04 && vhs gc")


def run_forget(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        forgotten = repository.forget(arguments.ids)
    lines = []
    for item in forgotten:
        kinds = (("name", item.names), ("pin", item.pins))
        if held := [f"{kind}{'s' * (len(some) > 1)} {some_of(some)}" for kind, some in kinds if some]:
            lines.append(f"{short(item.id)} is still held by the {' and the '.join(held)}")
    console.result(forgotten, lines)
    console.summary(f"forgot {counted(len(forgotten), 'snapshot')}; `vhs gc` frees what nothing else needs")
