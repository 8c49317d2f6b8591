"""`vhs mount`, `vhs unmount`, `vhs mounts` and `vhs pin`."""

from __future__ import annotations

from argparse import Namespace

from vhs.catalog.syntax import short
from vhs.cli.options import Parser, add_idmap_option, open_repository
from vhs.cli.output import Console, columns, local_time, size
from vhs.runtime.messages import printable, warn


def configure_mount(parser: Parser) -> None:
    parser.usage = "vhs mount REF DIRECTORY [OPTIONS]"
    parser.add_argument("ref", metavar="REF", help="a name, a snapshot ID or a unique prefix of one")
    parser.add_argument("directory", metavar="DIRECTORY", help="missing or empty; one file appears inside it")
    parser.add_switch("--writable", "keep writes on this host until `vhs pack DIRECTORY` saves them")
    parser.add_repeated("--read-only", "NAME", "keep this part read-only, in pages that mounts share")
    parser.add_switch("--allow-other", "let other users in, as far as the files' permissions do")
    parser.add_switch("--no-pin", "write nothing to the repository; gc may then delete the mounted data")
    parser.add_argument("--quota", metavar="SIZE", help="writes past it get ENOSPC, in this mount alone")
    parser.add_switch("--exclusive", "hold the name's lease until the unmount; other writers get status 4")
    parser.add_argument(
        "--wait", metavar="DURATION", help="with --exclusive, for another writer's lease to end"
    )
    parser.add_switch("--create", "start a missing name as an empty tree")
    parser.add_argument("--save-every", metavar="DURATION", help="save any changes to the name so often")
    parser.add_switch("--suid", "let setuid and setgid programs and file capabilities take effect")
    add_idmap_option(parser)
    parser.add_argument(
        "--outage-wait", metavar="DURATION", help="how long a read waits for the store (images: 10m)"
    )
    parser.examples(
        "vhs mount agent-1 /mnt/look",
        "vhs mount agent-1 /srv/agent-1 --writable     then: vhs pack /srv/agent-1 --name agent-1",
        "vhs mount home-1 /srv/home --writable --exclusive --create --quota 10G --save-every 1m",
        "vhs mount vm-1 /srv/vm-1 --writable           then: mount -o loop /srv/vm-1/rootfs.ext4 /mnt/root",
        "vhs mount vm-2 /srv/vm-2 --writable --read-only memory",
    )


def run_mount(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        mount = repository.mount(
            arguments.ref,
            arguments.directory,
            writable=arguments.writable,
            allow_other=arguments.allow_other,
            pin=not arguments.no_pin,
            quota=arguments.quota,
            exclusive=arguments.exclusive,
            wait=0 if arguments.wait is None else arguments.wait,
            create=arguments.create,
            save_every=arguments.save_every,
            suid=arguments.suid,
            idmap=arguments.idmap,
            outage_wait=arguments.outage_wait,
            read_only=arguments.read_only,
        )
    console.result(mount)
    access = "writable" if mount.writable else "read-only"
    console.summary(
        f"mounted {short(mount.id)} on {printable(mount.directory)}, {access}; {console.elapsed()}"
    )


def configure_unmount(parser: Parser) -> None:
    parser.usage = "vhs unmount DIRECTORY [OPTIONS]"
    parser.add_argument("directory", metavar="DIRECTORY", help="as it was given to `vhs mount`")
    parser.add_switch("--save", "first save any changes to the name that was mounted")
    parser.add_switch("--discard", "drop writes that have not been saved")
    parser.examples(
        "vhs unmount /mnt/look", "vhs unmount /srv/agent-1 --save", "vhs unmount /srv/agent-1 --discard"
    )


def run_unmount(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        mount = repository.unmount(arguments.directory, discard=arguments.discard, save=arguments.save)
    console.result(mount)
    saved = f", last saved as {short(mount.saved)}" if arguments.save and mount.saved else ""
    console.summary(f"unmounted {printable(mount.directory)}{saved}")


def configure_mounts(parser: Parser) -> None:
    parser.usage = "vhs mounts [OPTIONS]"
    parser.examples("vhs mounts")


def run_mounts(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        mounts = repository.mounts()
    rows = [
        [
            short(mount.id),
            printable(mount.name or "-"),
            mount.backend,
            mount.state,
            "yes" if mount.unsaved else "no" if mount.writable else "-",
            size(mount.bytes_used) if mount.writable else "-",
            size(mount.quota) if mount.quota else "-",
            printable(mount.directory),
        ]
        for mount in mounts
    ]
    heading = ["SNAPSHOT", "NAME", "BACKEND", "STATE", "UNSAVED", "USED", "QUOTA", "DIRECTORY"]
    console.result(mounts, columns([heading, *rows], right=(5, 6)) if rows else [])
    for mount in mounts:
        if mount.save_error:
            warn(f"the last periodic save of {printable(mount.directory)} failed: {mount.save_error}")


def configure_pin(parser: Parser) -> None:
    listing = parser.add_action("list", "list the pins that keep mounted snapshots alive", _list)
    listing.examples("vhs pin list")
    delete = parser.add_action("delete", "remove a pin that a lost host has left", _delete)
    delete.add_argument("id", metavar="ID", help="a pin's ID, or a unique prefix of one")
    delete.examples("vhs pin delete 7c01d2")
    parser.examples("vhs pin list", "vhs pin delete 7c01d2")


def _list(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        pins = repository.pin_list()
    rows = [
        [short(p.id), short(p.snapshot), local_time(p.created_ns), _shown(p.host), _shown(p.directory)]
        for p in pins
    ]
    heading = ["PIN", "SNAPSHOT", "CREATED", "HOST", "DIRECTORY"]
    console.result(pins, columns([heading, *rows]) if rows else [])


def _shown(text: str) -> str:
    return text if text.isprintable() else printable(text)


def _delete(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        pin = repository.pin_delete(arguments.id)
    console.result(pin)
    console.summary(f"deleted pin {short(pin.id)} of snapshot {short(pin.snapshot)}")
