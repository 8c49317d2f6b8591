"""schemathesis against a service of its own: `schema_run.py SCRATCH EXAMPLES`, as root in new namespaces.

Every path that it makes up is moved into SCRATCH. Besides, all else is read-only, and there is no network.
"""

import ctypes
import json
import os
import socket
import struct
import subprocess
import sys
import zlib
from collections import Counter
from pathlib import Path

import hypothesis
import requests
import schemathesis
import urllib3
from schemathesis.specs.openapi import checks

import vhs
from testbed.api_client import await_listener, connect
from tests.support.trees import noise, write_tree

_MOUNT_SETATTR, _AT_CWD, _RECURSIVE, _READ_ONLY = 442, -100, 0x8000, 1
_PATHS = ("source", "source/file", "base.tar", "base.vhs", "new", "new", "repo")
_SOCKET = Path("own/state/host.sock")
_NAMES = ("ref", "refs", "other", "name", "names", "parent", "base")
CHECKS = [
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
    checks.negative_data_rejection,
]


def confine(scratch):
    assert os.getpid() == 1 and [name for _, name in socket.if_nameindex() if name.startswith("e")] == []
    subprocess.run(["mount", "--bind", scratch, scratch], check=True)
    for path, flags, change in (("/", _RECURSIVE, (_READ_ONLY, 0)), (scratch, 0, (0, _READ_ONLY))):
        attributes = struct.pack("4Q", *change, 0, 0)
        numbers = map(ctypes.c_long, (_MOUNT_SETATTR, _AT_CWD))
        assert not ctypes.CDLL(None).syscall(
            *numbers, os.fsencode(path), flags, attributes, ctypes.c_long(32)
        )
    os.chdir(scratch)
    os.environ.update({f"VHS_{name.upper()}_DIR": f"{scratch}/own/{name}" for name in ("cache", "state")})
    os.environ.update(VHS_REPO=f"{scratch}/work/repo", HOME=scratch, TMPDIR=scratch)


def steered(field, value):
    """Keep a value's shape, but put its paths in the scratch folder, and have most names exist."""
    if isinstance(value, dict):
        return {key: steered(field or key, item) for key, item in value.items()}
    if isinstance(value, list):
        return [steered(field, item) for item in value]
    if field in ("wait", "ttl") and type(value) in (int, float, str):
        return 0 if field == "wait" else "1s"
    if not isinstance(value, str):
        return value
    draw = zlib.crc32(value.encode(errors="backslashreplace"))
    if field == "path" and draw % 4:
        return "file"
    if value.startswith("/") or value.lower().startswith("s3://"):
        path = "repo" if field == "repo" and draw % 4 else _PATHS[draw % len(_PATHS)]
        return f"{Path.cwd()}/work/{path}{value.replace('/', '_') * (path == 'new')}"
    return ("base", "base", "work", value)[draw % 4] if field in _NAMES else value


class Service(requests.adapters.HTTPAdapter):
    """A service, which ends with this namespace, and the way to its socket."""

    def start(self):
        class Connection(urllib3.connection.HTTPConnection):
            def _new_conn(self):
                return connect(_SOCKET)

        self._pool = urllib3.HTTPConnectionPool("localhost")
        self._pool.ConnectionCls = Connection
        subprocess.Popen([sys.executable, "-m", "vhs", "host", "run"])
        await_listener(_SOCKET)

    def get_connection_with_tls_context(self, *_, **__):
        return self._pool


def closed(document):
    """Clients must allow for new fields, but this release's replies must have none that it does not list."""
    for name, schema in document["components"]["schemas"].items():
        if "properties" in schema and name != "Error":
            schema["additionalProperties"] = False
    return document


def furnish():
    with vhs.Repository.open(create=True) as repo:
        for mount in repo.mounts():
            repo.unmount(mount.directory, discard=True)
        for name in repo.name_list():
            repo.lease_break(name.name)
        for name in ("base", "work"):
            repo.pack(write_tree("work/source", {"file": noise(3000), name: ""}), name=name)
        for archive in ("work/base.tar", "work/base.vhs"):
            if not os.path.exists(archive):
                repo.export("base", archive)


def explore(operation, session, examples, statuses):
    for mode in schemathesis.GenerationMode:

        @hypothesis.seed(int(os.environ.get("VHS_MODEL_SEED", 1)))
        @hypothesis.settings(
            max_examples=examples if mode.is_positive else examples // 2,
            deadline=None,
            database=None,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(operation.as_strategy(generation_mode=mode), hypothesis.strategies.integers(0, 7))
        def run(case, draw):
            case.query = steered("", case.query)
            if isinstance(case.body, dict | list):
                case.body = steered("", case.body)
            if draw and case.meta.generation.mode.is_positive:  # Made-up ones end each call at once.
                case.headers = {name: text for name, text in case.headers.items() if "Vhs" not in name}
            response = case.call(session=session, base_url="http://localhost", timeout=60)
            if operation.path == "/v1/host_stop" and response.status_code == 200:
                session.get_adapter("http://").start()
            statuses[f"{operation.path} {response.status_code}"] += 1
            assert response.status_code < 500, (case.body, case.query, response.text)
            case.validate_response(response, checks=CHECKS)

        try:
            run()
        except hypothesis.errors.Unsatisfiable:
            assert not mode.is_positive
        except BaseException as error:
            if mode.is_positive or type(error).__name__ != "SkipTest":  # Nothing of it can be wrong.
                raise


def main(scratch, examples):
    confine(scratch)
    furnish()
    (service := Service()).start()
    (session := requests.Session()).mount("http://", service)
    session.trust_env, statuses = False, Counter()
    schema = schemathesis.openapi.from_dict(closed(session.get("http://localhost/v1/openapi.json").json()))
    for operation in (each.ok() for each in schema.get_all_operations()):
        furnish()
        is_slow = operation.path in ("/v1/host_stop", "/v1/host_restart")
        explore(operation, session, 2 if is_slow else int(examples), statuses)
    print(json.dumps(statuses))


if __name__ == "__main__":
    main(*sys.argv[1:])
