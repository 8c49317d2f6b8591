"""What real runs of the commands give, as facts: each JSON field with its type, and each exit status."""

import io
import json
import os
import shlex
import subprocess
import sys
from contextlib import closing, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

from prometheus_client.parser import text_string_to_metric_families

import vhs
from tests.support.archives import member, symlink, tar_of
from tests.support.gateways import Api
from tests.support.mounts import comes_true
from tests.support.trees import noise, write_tree
from vhs.cli.main import main
from vhs.store.local import LocalStore

_TYPES = {dict: "object", list: "array", str: "string", int: "integer", bool: "boolean", type(None): "null"}
_WITH_ACTIONS = ("name", "lease", "pin", "cache")
_WITH_ACTIONS += ("host",)


def _in_this_process(words):
    with redirect_stdout(io.TextIOWrapper(io.BytesIO())) as printed, redirect_stderr(io.StringIO()):
        return main(words), printed.buffer.getvalue()


def _as_a_process(words):
    done = subprocess.run([sys.executable, "-m", "vhs", *words], capture_output=True)
    return done.returncode, done.stdout


class Session:
    """Runs commands in the current directory, and collects the facts."""

    def __init__(self, runner):
        self._runner = runner
        self.facts = []

    def __call__(self, line, when=None):
        """`when` names a case other than plain success."""
        words = shlex.split(line)
        subject = "output vhs " + " ".join(words[: 2 if words[0] in _WITH_ACTIONS else 1])
        subject += f", {when}" if when else ""
        status, text = self._runner([*words, "--json", "--repo", "repo"])
        self.facts.append((subject, f"exit status {status}"))
        if words[0] == "cat" or not text:
            return text
        result = json.loads(text)
        self.facts += [(subject, fact) for key, value in result.items() for fact in _fields(key, value)]
        return result


def _fields(path, value):
    yield f"{path}: {_TYPES[type(value)]}"
    if isinstance(value, list):
        for item in value:
            if isinstance(item, list):
                yield f"{path}[]: [{', '.join(_TYPES[type(part)] for part in item)}]"
            else:
                yield from _fields(f"{path}[]", item)
    elif isinstance(value, dict) and not path.endswith(("tags", "config")):
        for key, item in value.items():
            yield from _fields(f"{path}.{key}", item)


def without_mounts():
    run = Session(_in_this_process)
    for scene in (_saving, _naming, _upkeep, _failing, _merging):
        scene(run)
    return run.facts


def _saving(run):
    run("init")
    write_tree("source", {"file": "one", "gone": "", ".env": "secret"})
    run("pack source --name work --tag turn=1 --expires 1d --exclude '*.log'")
    Path("source/gone").rename("source/new")
    write_tree("source", {"file": "two"})
    second = run("pack source --name work")
    run("pack source/file --name image")
    unknown_xattr = {"SCHILY.xattr.unknown.kind": "1"}
    device = member("device", kind=b"3", devmajor=1, devminor=3)
    Path("a.tar").write_bytes(
        tar_of(member("file", pax_headers=unknown_xattr), symlink("link", "file"), device)
    )
    run("import a.tar --name imported")
    for ref in ("work", second["parent"], "image"):
        run(f"show {ref}")
    run("list")
    run("list --limit 1")
    run("ls imported")
    assert run("cat work file") == b"two"
    run("edit work --put added=source/file --name edited --tag turn=3 --expires 1d")
    run("restore imported target")
    run("restore work target --overwrite --dry-run")
    run(f"diff {second['parent']} work")
    run("diff work imported --exit-code", "with --exit-code and a difference")
    run("export work work.tar")
    run(f"export work work.vhs --base {second['parent']}")


def _naming(run):
    run("fork work one")
    run("fork work one two --exist-ok --keep-last 3 --expires 1d")
    run("fork work one three", "when some fail")
    token = run("lease acquire one")["token"]
    run("lease acquire one", "when it is leased")
    run("pack source --name one", "in a conflict")
    run(f"lease renew one {token}")
    run("name list")
    run("name list --limit 1")
    run(f"lease release one {token}")
    run("lease break one")
    run("name set two image")
    run("name set three --expires 0s")
    run("name delete one")
    run("name delete imported missing", "when some fail")


def _upkeep(run):
    run("tree")
    run("du --by tag:turn")
    run("copy work --to other")
    run(f"forget {run('show image')['id']}")
    run("pack source --expires 0s")
    run("gc --grace 0s")
    run("verify --read-data")
    run("cache warm work")
    run("cache info")
    run("cache clear")
    run("completion bash")


def _failing(run):
    run("pack source --level 99", "with wrong usage")
    run("show missing", "when it is not found")
    run("restore work target", "when the target is not empty")
    before = set(Path("repo/packs").iterdir())
    run(f"pack {write_tree('large', {'file': noise(1 << 20)})} --name large")
    (pack,) = set(Path("repo/packs").iterdir()) - before
    data = pack.read_bytes()
    pack.unlink()
    pack.write_bytes(b"damage" + data[6:])
    run("verify --read-data", "when there is damage")
    run("restore large rescued --salvage", "when a salvage misses something")
    with mock.patch.object(LocalStore, "read", side_effect=vhs.StoreUnavailableError("no answer")):
        run("list", "when the store is unavailable")
    with mock.patch.object(LocalStore, "read", side_effect=KeyboardInterrupt):
        run("list", "when it is interrupted")


def _merging(run):
    run(f"pack {write_tree('texts', {'file': 'one', 'secret': 'x'})} --name trunk --env A=1")
    run("show trunk")
    for name in ("left", "right"):
        run(f"pack {write_tree('texts', {'file': name})} --name {name} --parent trunk")
    run("diff left right --patch")
    for line in ("merge left right", "rebase left --onto right"):
        run(line, "with conflicts")
        run(f"{line} --prefer theirs --dry-run", "in a dry run")
        merged = run(f"{line} --prefer ours --name merged")
    run(f"show {merged['id']}")
    run("tree merged")
    run("export merged oci:layout --base trunk", "of an image")
    run("lease acquire left")
    run("purge secret --name trunk --name right --name left --dry-run", "in a dry run")
    run("purge secret --name trunk --name right --name left")


def of_mounts(watch):
    """`watch` is given the daemon's process ID."""
    run = Session(_as_a_process)  # `vhs mount` forks.
    run(f"pack {write_tree('source', {'file': 'one'})} --name work")
    run.facts.clear()
    watch(run("mount work place --writable")["pid"])
    write_tree("place", {"file": "two"})
    run("unmount place", "with unsaved writes")
    run(f"pin delete {run('pin list')['items'][0]['id']}")
    run("unmount place --discard")
    _drives(run, watch)
    _foreground_service(run, watch)
    run.facts += _checks()
    return run.facts


def _drives(run, watch):
    watch(run("mount drive place --writable --exclusive --create --quota 1M")["pid"])
    run("mount drive other --writable --exclusive", "when it is leased")
    run(f"mount {_aside('show work')['id']} other")
    run("mounts")
    run("host status")
    run("host restart")
    run("host stop", "when there are mounts")
    run("unmount other")
    write_tree("place", {"file": "one"})
    run("unmount place --save")
    run("mount work place --writable")
    write_tree("place", {"file": "three"})
    _aside("name set work drive")
    run("unmount place --save", "in a conflict")
    run("unmount place --discard")
    run("host stop")
    for action in ("status", "restart", "stop"):
        run(f"host {action}", "when none runs")


def _aside(line):
    """Run a command whose output another scene has."""
    return Session(_in_this_process)(line)


def _foreground_service(run, watch):
    with subprocess.Popen([sys.executable, "-m", "vhs", "host", "run"], stdout=subprocess.PIPE) as service:
        try:
            watch(comes_true(lambda: _aside("host status").get("pid")))
            run("host run", "when one runs already")
            run.facts += _metrics()
            run("host status")
            run("host stop")
            assert not service.communicate(timeout=60)[0]
        finally:
            service.kill()
    run.facts.append(("output vhs host run", f"exit status {service.returncode}"))


def _metrics():
    with closing(Api()) as api:
        api.exchange("GET", "/healthz")
        text = api.exchange("GET", "/metrics").body.decode()
    return [
        (
            "output vhs host run, at /metrics",
            f"{family.name}: {family.type} {sorted(family.samples[0].labels)}",
        )
        for family in text_string_to_metric_families(text)
        if family.name.startswith("vhs_") and not family.name.endswith("_created")
    ]


def _checks():
    """Old kernels make sure of a failed check, so that the facts are the same on every host."""
    run, host = Session(_in_this_process), os.uname()
    for release, when in (("6.1", None), ("4.19", "when no mount can work")):
        with mock.patch.object(os, "uname", return_value=os.uname_result([*host[:2], release, *host[3:]])):
            run("host check", when)
    return run.facts
