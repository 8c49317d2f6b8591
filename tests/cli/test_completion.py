"""Completion, by pressing Tab in real shells."""

import os
import pty
import select
import subprocess
import sys

import pytest

from tests.support.needs import need_program
from tests.support.trees import write_tree

SHELLS = {"bash": ["bash", "--norc", "-i"], "zsh": ["zsh", "-f", "-i"]}
COMPLETED = {
    "vhs reb\t": "rebase",
    "vhs merge agent-\tother --pre\tth\t": "merge agent-1 other --prefer theirs",
    "vhs name del\tteam/a:\t": "name delete team/a:b",
    "vhs pack sou\t": "pack source",
    "vhs show --repo second el\t": "show --repo second elsewhere",
    "vhs --repo second fork el\t": "--repo second fork elsewhere",
    "vhs show --repo missing el\t": "show --repo missing el",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_commands_options_names_and_paths(cli, repo, source, tmp_path, shell):
    need_program(shell)
    repo.fork(repo.pack(source, name="agent-1"), "team/a:b")
    cli("pack", source, "--name", "elsewhere", "--repo", tmp_path / "second")
    # It completes as vhs does, but only notes a command that is entered.
    program = f'[ -n "$_ARGCOMPLETE" ] && exec "{sys.executable}" -m vhs; echo "$*" >>entered; echo ENTERED'
    write_tree(tmp_path, {"bin/vhs": f"#!/bin/sh\n{program}", "script": cli("completion", shell).stdout})
    (tmp_path / "bin/vhs").chmod(0o755)
    own = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "VHS_REPO": repo.location, "HOME": str(tmp_path)}
    keyboard, terminal = pty.openpty()

    def enter(line):
        os.write(keyboard, f"{line}\n".encode())
        shown = b""
        while b"ENTERED" not in shown:
            assert select.select([keyboard], [], [], 60)[0], shown
            shown += os.read(keyboard, 4096)

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    command = ["setsid", "--ctty", *SHELLS[shell]]
    with subprocess.Popen(
        command, cwd=tmp_path, env=os.environ | own | {"TERM": "xterm"}, **streams
    ) as process:
        try:
            enter(f"{'autoload -U compinit; compinit -u; ' * (shell == 'zsh')}source ./script; vhs ready")
            for line in COMPLETED:
                enter(line)
        finally:
            process.kill()
            os.close(keyboard)
            os.close(terminal)
    entered = (tmp_path / "entered").read_text().splitlines()
    assert [line.removesuffix("/") for line in entered[1:]] == [*COMPLETED.values()]
    assert not (tmp_path / "missing").exists()
