"""`vhs lease`."""

from __future__ import annotations

from argparse import Namespace

from vhs.api.leases import DEFAULT_TTL
from vhs.cli.options import Parser, open_repository
from vhs.cli.output import Console, local_time
from vhs.results.printed import Broken, Released


def configure_lease(parser: Parser) -> None:
    acquire = parser.add_action("acquire", "become a name's one writer, and print the token", _run_acquire)
    renew = parser.add_action("renew", "start a lease's time again", _run_renew)
    release = parser.add_action("release", "end your lease", _run_release)
    breaking = parser.add_action("break", "end whoever's lease, and fence that writer", _run_break)
    for action in (acquire, renew, release, breaking):
        action.add_argument("name", metavar="NAME")
    for action in (renew, release):
        action.add_argument("token", metavar="TOKEN")
    acquire.add_argument(
        "--ttl", default=DEFAULT_TTL, metavar="DURATION", help=f"how long it lasts (default: {DEFAULT_TTL})"
    )
    acquire.add_argument("--wait", default="0s", metavar="DURATION", help="wait for another writer's to end")
    renew.add_argument("--ttl", metavar="DURATION", help="how long it lasts from now (default: as before)")
    acquire.examples("token=$(vhs lease acquire drive-1 --ttl 10m --wait 30s)")
    renew.examples('vhs lease renew drive-1 "$token"')
    release.examples('vhs lease release drive-1 "$token"')
    breaking.examples("vhs lease break drive-1")
    parser.examples(
        "token=$(vhs lease acquire drive-1)",
        'vhs pack /srv/drive-1 --name drive-1 --lease "$token"',
        'vhs lease release drive-1 "$token"',
    )


def _run_acquire(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        lease = repository.lease_acquire(arguments.name, ttl=arguments.ttl, wait=arguments.wait)
    console.result(lease, [lease.token])
    console.summary(f"leased {lease.name} until {local_time(lease.expires_ns)}")


def _run_renew(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        lease = repository.lease_renew(arguments.name, arguments.token, ttl=arguments.ttl)
    console.result(lease)
    console.summary(f"leased {lease.name} until {local_time(lease.expires_ns)}")


def _run_release(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        repository.lease_release(arguments.name, arguments.token)
    console.result(Released(name=arguments.name))
    console.summary(f"released {arguments.name}")


def _run_break(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        broken = repository.lease_break(arguments.name)
    console.result(Broken(name=arguments.name, broken=broken))
    console.summary(f"broke the lease on {arguments.name}" if broken else f"{arguments.name} had no lease")
