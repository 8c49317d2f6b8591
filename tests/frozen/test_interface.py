"""A program written against a release keeps working: all that interface.txt says stays true."""

import os
from collections import defaultdict
from pathlib import Path

import pytest

from tests.frozen import outputs, routes, surface
from tests.support.mounts import Mounts
from tests.support.needs import need, need_root

PINNED = Path(__file__).with_name("interface.txt")
MOUNTING = ("output vhs mount", "output vhs unmount", "output vhs pin", "output vhs host")


def pinned():
    subject = None
    for line in PINNED.read_text().splitlines():
        if line.startswith(" "):
            yield subject, line.strip()
        elif not line.startswith("#"):
            subject = line


def as_text(facts):
    subjects = defaultdict(dict)
    for subject, fact in facts:
        subjects[subject][f"    {fact}\n"] = None
    return "\n".join(f"{subject}\n{''.join(lines)}" for subject, lines in subjects.items())


def check(found, covers):
    found, promised = list(found), [fact for fact in pinned() if covers(fact[0])]
    if broken := [fact for fact in promised if fact not in found]:
        pytest.fail(f"This was released, and must stay true:\n\n{as_text(broken)}", pytrace=False)
    if new := [fact for fact in found if fact not in promised]:
        pytest.fail(f"To support this for good, add it to {PINNED.name}:\n\n{as_text(new)}", pytrace=False)


def test_the_library():
    check(surface.library(), lambda subject: subject.startswith("library"))


def test_the_flags():
    check(surface.commands(), lambda subject: subject.startswith("command"))


def test_the_routes():
    check(routes.facts(), lambda subject: subject.startswith(("route", "schema")))


def test_json_fields_and_exit_statuses(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check(outputs.without_mounts(), lambda text: text.startswith("output") and not text.startswith(MOUNTING))


def test_json_fields_and_exit_statuses_of_mounts(tmp_path, monkeypatch):
    need_root()
    need(os.path.exists("/dev/fuse"), "FUSE")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VHS_STATE_DIR", str(tmp_path / "state"))
    with Mounts(None, tmp_path) as mounts:
        check(outputs.of_mounts(mounts.watch), lambda subject: subject.startswith(MOUNTING))


def test_every_command_has_its_output_pinned():
    subjects = {subject for subject, _ in pinned()}
    commands = {subject for subject in subjects if subject.startswith("command")} - {"command vhs COMMAND"}
    assert {subject.replace("command", "output") for subject in commands} <= subjects
