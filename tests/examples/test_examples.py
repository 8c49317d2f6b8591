"""Every example in the README and the docs runs as it stands, in the folder that scene.py furnishes."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack

import pytest

import vhs
from tests.examples.blocks import TOP, all_blocks
from tests.examples.scene import Scene
from tests.support.gateways import run_service
from tests.support.mounts import Mounts, mounts_under
from tests.support.needs import need, need_program, need_root
from tests.support.registries import busybox_layer, layout_of, push
from tests.support.trees import write_tree
from vhs.cli import main

# The commands that are left out of their blocks, and why. What they give to `vhs` is still parsed.
NOT_RUN = {
    r"api\b": "it talks to Firecracker",
    r"(docker|podman) ": "it needs Docker or podman",
    r"export AWS_": "it points at a real provider",
    r"vhs .* /dev/vg/": "it needs an LVM volume; tests/restore has block devices",
    r"pip install ": "tests/test_installing.py installs vhs",
    r"(\w+=\S+ )*(make |\.ci/|\S*pytest |\S*python -m (pytest|benchmarks))": "it tests or measures vhs",
}
NOT_CODE = ("text", "json")
PROGRAMS = ("python", "ts")
TYPESCRIPT = TOP / ".tools/typescript/node_modules"

BLOCKS = [block for block in all_blocks() if block.language not in NOT_CODE]
SHELL_COMMANDS = [
    command for block in BLOCKS if block.language not in PROGRAMS for command in block.commands()
]


def code_to_run(block):
    if block.language in PROGRAMS:
        return block.text
    return "\n".join(line for line in block.commands() if not any(re.match(key, line) for key in NOT_RUN))


@pytest.fixture
def scene(block, repo, cli, tmp_path, monkeypatch):
    code = code_to_run(block)
    if mounting := re.search(r"(vhs |call |call\(\")mount|\.mount\(|mount -|--freeze|overlay", code):
        need_root()
        need(os.path.exists("/dev/fuse"), "FUSE")
    program = write_tree(tmp_path / "bin", {"vhs": f'#!/bin/sh\nexec "{sys.executable}" -m vhs "$@"'}) / "vhs"
    program.chmod(0o755)
    (home := tmp_path / "home").mkdir()
    monkeypatch.chdir(home)
    monkeypatch.setenv("PATH", str(program.parent), prepend=":")
    for variable, value in (("HOME", home), ("VHS_REPO", repo.location), ("VHS_STATE_DIR", home / "state")):
        monkeypatch.setenv(variable, str(value))
    with ExitStack() as cleanup:
        if mounting:
            cleanup.enter_context(Mounts(repo, tmp_path))
        if "host.sock" in code:
            need_program("curl")
            run_service(cleanup, cli)
            monkeypatch.setenv("VHS_STATE_DIR", "/proc/self/cwd/state")  # Short enough for an address.
        yield Scene(repo, code, cleanup)
        for point, kind in mounts_under(home / "mnt"):
            if kind == "ext4" and not point.endswith("rootfs"):
                subprocess.run(["umount", point], check=True)
        for pin in repo.pin_list():
            repo.unmount(pin.directory, discard=True)


def without_ids_and_times(text):
    return re.sub(r"[0-9a-f]{12}  [\d-]+ [\d:]+", "", text)


def run_typescript(code, folder):
    need((TYPESCRIPT / ".bin/tsc").exists(), "TypeScript, from .ci/install-servers --typescript")
    (folder / "example.mts").write_text(code)
    options = ["--strict", "--skipLibCheck", "--module", "nodenext", "--lib", "es2022", "--types", "node"]
    compiler = [TYPESCRIPT / ".bin/tsc", *options, "--typeRoots", TYPESCRIPT / "@types", "example.mts"]
    for command in (compiler, ["node", "example.mjs"]):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("block", list(filter(code_to_run, BLOCKS)), ids=lambda block: block.place)
def test_an_example_runs(block, scene, request):
    assert block.language in (*PROGRAMS, "sh", "console"), "give the block its language, or `text`"
    code = scene.localised(request.getfixturevalue("s3_url") if "s3://" in code_to_run(block) else None)
    if "localhost:5000" in code:
        need_program("runc", "jq")
        host = request.getfixturevalue("registry").host
        push(
            layout_of(scene.top / "pushed", busybox_layer(), runs={"Env": ["PATH=/bin"]}),
            f"docker://{host}/busybox",
        )
        code = code.replace("localhost:5000", host)
    if block.language == "python":
        given = {"vhs": vhs, "repo": scene.repo, "base": scene.base}
        exec(code, given | {"key_from_your_kms": os.urandom(32), "resume_the_vm": lambda: None})
    elif block.language == "ts":
        run_typescript(code, scene.top)
    else:
        need_program("bash")
        # `set -e` alone would pass over a failure before `&&`.
        script = re.sub(r"^(vhs .*) && ", r"\1; ", code, flags=re.MULTILINE)
        done = subprocess.run(["bash", "-exo", "pipefail", "-c", script], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        if block.language == "console":
            assert without_ids_and_times(done.stdout) == without_ids_and_times(block.shown_output())
    scene.repo.verify(read_data=True)


def assert_parses(text):
    """Return how many `vhs` commands it has. Each ends at an operator, a comment or a gap before a remark."""
    commands = re.findall(r"(?:^|[\s(])vhs ((?:[^|&;)#\s]|(?:\\\n)? (?! ))+)", text)
    for command in commands:
        main._parse(shlex.split(command))
    return len(commands)


def test_the_commands_that_are_not_run_are_at_least_parsed():
    for pattern in NOT_RUN:
        assert any(re.match(pattern, command) for command in SHELL_COMMANDS), f"nothing matches {pattern}"
    assert sum(assert_parses(re.sub(" #.*", "", command)) for command in SHELL_COMMANDS) > len(BLOCKS)


@pytest.mark.parametrize("command", main.COMMANDS)
def test_the_examples_in_help_are_parsed(command, capsys):
    main.main([command, "--help"])
    assert assert_parses(capsys.readouterr().out.partition("examples:")[2])
