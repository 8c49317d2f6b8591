"""`vhs host`."""

from __future__ import annotations

import os
from argparse import Namespace

from vhs.cli.options import Parser, open_repository
from vhs.cli.output import Console, columns, counted
from vhs.results.host import HostStatus
from vhs.runtime.job import Job
from vhs.runtime.messages import printable


def configure_host(parser: Parser) -> None:
    actions = {
        "run": ("serve this state folder's mounts and HTTP in the foreground, as under systemd", _run),
        "status": ("describe the service; the exit status is 3 if none runs", _status),
        "restart": ("hand all mounts to the vhs that is installed now", _restart),
        "stop": ("end the service, unless it has mounts", _stop),
        "check": ("say what this host can do, and the remedy for what it cannot", _check),
    }
    for name, (summary, run) in actions.items():
        (action := parser.add_action(name, summary, run)).examples(f"vhs host {name}")
        if name == "run":
            action.add_argument("--socket", metavar="PATH", help="listen here too, beside host.sock")
    parser.examples("vhs host check", "vhs host restart     after an upgrade; mounts only pause")


def _run(arguments: Namespace, console: Console) -> None:
    from vhs.mount.service import launch

    # Not `host_run`: the keeper takes this process's place, so that a service manager watches the keeper.
    with open_repository(arguments)._keeper(Job(), arguments.socket) as (command, _):
        os.execve(command[0], command, launch.environment(for_systemd=True))


def _lines(status: HostStatus) -> list[str]:
    server = f"vhs {status.version}, process {status.pid}" if status.pid else "being replaced"
    rows = {
        "server": server,
        "keeper": f"process {status.keeper_pid}",
        "gateway": f"process {status.gateway_pid}" if status.gateway_pid else "not started",
        "socket": printable(status.socket),
        "mounts": f"{status.mounts:,}",
        "restarts": f"{status.restarts:,}",
    }
    return columns(list(rows.items()))


def _status(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        status = repository.host_status()
    console.result(status, _lines(status))


def _restart(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        status = repository.host_restart()
    console.result(status)
    console.summary(f"vhs {status.version} now serves {counted(status.mounts, 'mount')}; {console.elapsed()}")


def _stop(arguments: Namespace, console: Console) -> None:
    with open_repository(arguments) as repository:
        console.result(repository.host_stop())
    console.summary("stopped the host service")


def _check(arguments: Namespace, console: Console) -> int:
    with open_repository(arguments) as repository:
        checks = repository.host_check()
    rows = []
    for check in checks:
        rows.append(
            ["ok" if check.ok else "FAIL" if check.required else "no", check.name, f"for {check.needed_for}"]
        )
        rows += [
            ["", "", text] for text in (check.problem, check.remedy and f"remedy: {check.remedy}") if text
        ]
    console.result(checks, columns(rows))
    return int(any(check.required and not check.ok for check in checks))
