"""Each method of `Repository` as a route."""

import inspect
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import openapi_spec_validator
import pytest

import vhs
from tests.support.file_systems import tmpfs
from tests.support.gateways import NDJSON
from tests.support.mounts import need_mounts
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs.format.paths import AnyPath
from vhs.host.http import openapi
from vhs.host.http.credentials import Credentials
from vhs.host.http.fields import check_fields
from vhs.host.http.operations import operations_of
from vhs.host.http.repositories import Repositories
from vhs.mount.service.orders import Defaults


def test_the_document_is_valid_and_has_every_method(api):
    document = api.exchange("GET", "/v1/openapi.json").json()
    openapi_spec_validator.OpenAPIV31SpecValidator(document).validate()
    methods = {name for name, _ in inspect.getmembers(vhs.Repository, callable) if name[0] != "_"}
    routes = {path.removeprefix("/v1/") for path, item in document["paths"].items() if "post" in item}
    assert methods - routes == {"open", "close", "host_run", "lease"}
    assert all(each["summary"] for item in document["paths"].values() for each in item.values())
    assert api.exchange("GET", "/healthz").json() == {"ok": True}


def test_a_name_that_is_shown_without_a_thread_is_never_out_of_date(api, cli, repo, base, source):
    def assert_current():
        for _ in range(2):  # The first may have to open the repository.
            assert api.call("show", ref="base") == cli.json("show", "base")

    assert_current()
    moved = repo.pack(write_tree(source, {"file": "new"}), name="base", tags={"a": "b"}, config={"c": 1})
    assert_current()
    Path(repo.location, "snapshots", moved.id).write_bytes(b"damage")
    assert "tags and expiry" in api.post("show", {"ref": "base"}).headers["Vhs-Warning"]
    shutil.rmtree(repo.location)
    api.refused(404, "show", {"ref": "base"})
    cli.json("pack", source, "--name", "base")
    assert_current()


def test_only_a_folder_on_a_block_device_is_read_by_the_event_loop(repo, base, tmp_path):
    need_mounts()
    defaults = Defaults.at(repo.location, repo._host).replace(environment={})
    repositories, credentials = Repositories(defaults), Credentials.of_service(defaults)
    with tmpfs(tmp_path / "memory", "8m"):
        shutil.copytree(repo.location, other := str(tmp_path / "memory/repo"))
        for location in (repo.location, other):
            assert repositories.on_disk(location, credentials) is None
            with repositories.using(location, credentials) as opened:
                assert opened.show("base").id == base.id
            is_on_disk = os.major(os.stat(location).st_dev) != 0
            assert (repositories.on_disk(location, credentials) is not None) == is_on_disk


def test_every_argument_but_the_callbacks_is_a_field():
    left_out = {word for each in operations_of().values() for word in each.parameters.keys() - each.fields}
    assert left_out == {"cancel", "progress", "on_source_read"}


class Later(vhs.Repository):
    def weigh(
        self, ref: str, *paths: AnyPath | Iterable[AnyPath], unit: Literal["g", "kg"] = "g"
    ) -> vhs.Page[vhs.Cleared]:
        """Weigh some paths."""
        return ref, paths, unit


def test_a_new_method_needs_no_description():
    operations = operations_of(Later)
    route = openapi.document(operations)["paths"]["/v1/weigh"]["post"]
    assert route["requestBody"]["content"]["application/json"]["schema"]["required"] == ["ref", "paths"]
    assert route["responses"]["200"]["content"]["application/json"]["schema"]["$ref"].endswith("/ClearedPage")
    given = check_fields(operations["weigh"].fields, {"paths": ["/a", "/b"], "ref": "x", "unit": "kg"})
    assert operations["weigh"].call(object.__new__(Later), given) == ("x", ("/a", "/b"), "kg")
    with pytest.raises(vhs.UsageError, match="'paths' must be a list of 1 or more, each an absolute path"):
        check_fields(operations["weigh"].fields, {"ref": "x", "paths": ["a"]})


def test_replies_are_what_the_commands_print(api, cli, base, source, tmp_path):
    write_tree(source, {"file": "changed", os.fsdecode(b"odd \xff"): ""})
    os.setxattr(source / "file", "user.kind", b"\0\1")
    saved = api.call("pack", source=source, name="base", tags={"turn": "2"}, exclude="*.log")
    assert (saved | {"config": {}}).items() > cli.json("show", "base").items() and saved["parent"] == base.id
    assert [fork["name"] for fork in api.call("fork", ref="base", names=["a", "b"])["items"]] == ["a", "b"]
    for words, method, fields in [
        (["show", "a"], "show", {"ref": "a"}),
        (["ls", "a", "--recursive"], "ls", {"ref": "a", "recursive": True}),
        (["diff", base.id, "a"], "diff", {"ref": base.id, "other": "a"}),
        (["diff", base.id, source], "diff", {"ref": base.id, "other": source}),
        (["name", "list", "--limit", "1"], "name_list", {"limit": 1}),
        (["du", "--by", "name"], "du", {"by": "name"}),
        (["lease", "break", "a"], "lease_break", {"name": "a"}),
        (["init"], "init", {}),
        (["host", "status"], "host_status", {}),
    ]:
        assert api.call(method, **fields) == cli.json(*words)
    token = api.call("lease_acquire", name="a", ttl=60)["token"]
    assert api.call("lease_release", name="a", token=token) == {"name": "a", "released": True}
    assert api.post("cat", {"ref": "a", "path": "file"}).body == b"changed"
    assert api.exchange("POST", "/v1/list").status == 200  # With no body at all.

    api.call("export", ref="a", target=tmp_path / "a.vhs")
    for spelling in ("import", "import_"):
        api.call(spelling, archive=tmp_path / "a.vhs", name=spelling, repo=tmp_path / "new")
    api.call("restore", ref="import", target=tmp_path / "target", repo=tmp_path / "new")
    assert_same_tree(source, tmp_path / "target")


def test_failures_have_their_statuses(api, cli, repo, base, source, tmp_path):
    assert api.refused(404, "show", {"ref": "missing"}) == cli.json("show", "missing", status=3)
    assert api.refused(404, "list", {"repo": tmp_path / "none"}) and not (tmp_path / "none").exists()
    assert api.refused(400, "pack", {"source": source, "level": 99})["exit_status"] == 2
    assert api.refused(409, "fork", {"ref": "base", "names": ["new", "base"]})["done"] == ["new"]
    kept = api.refused(409, "pack", {"source": source, "name": "base", "if_current": "f" * 64})["id"]
    assert repo.show(kept).parent == base.id
    assert api.refused(422, "restore", {"ref": "base", "target": source})["error_type"] == "TargetError"
    assert api.refused(403, "list", {}, {"Vhs-Key": "ab" * 32})["error_type"] == "EncryptionKeyError"
    # A REF that does not exist is never a path from the service's working directory.
    assert "usr" in api.refused(404, "diff", {"ref": "base", "other": "usr"})["error"]
    repo.pack(write_tree(source, {"large": noise(1 << 20)}), name="large")
    with tmpfs(tmp_path / "small", "64k") as small:
        assert api.refused(507, "restore", {"ref": "large", "target": small / "target"})["exit_status"] == 1
    max((tmp_path / "repo/packs").iterdir(), key=os.path.getsize).unlink()
    assert api.refused(422, "verify", {})["damage"]


def test_events_come_before_the_result(api, repo, source):
    write_tree(source, {"file": noise(100_000), ".netrc": "password"})
    reply = api.post("pack", {"source": source, "name": "work"}, NDJSON)
    *events, result = reply.lines()
    assert (reply.status, reply.headers["Content-Type"]) == (200, "application/x-ndjson")
    assert result["id"] == repo.show("work").id and "event" not in result
    read = {"event": "progress", "phase": "read", "done": 100_008, "total": 100_008, "unit": "bytes"}
    assert events.index(read) < events.index({"event": "source_read"})
    assert any(".netrc" in event.get("message", "") for event in events)

    other = write_tree(source / "other", {".netrc": "another"})
    assert ".netrc" in json.loads(api.post("pack", {"source": other}).headers["Vhs-Warning"])

    assert api.post("show", {"ref": "work"}, NDJSON).lines() == [api.call("show", ref="work")]
    api.refused(404, "pack", {"source": source / "missing"}, NDJSON)
    late = api.post("pack", {"source": source, "name": "work", "if_current": "f" * 64}, NDJSON)
    assert (late.status, late.lines()[-1]["error_type"]) == (200, "ConflictError")
    assert api.metrics()["vhs_requests_total pack 409"] == 1


def test_a_sandbox_is_mounted_saved_and_unmounted(api, repo, base, tmp_path):
    need_mounts()
    place = tmp_path / "place"
    api.call("mount", ref="base", directory=place, writable=True, exclusive=True, idmap=[[0, 0, 65536]])
    write_tree(place, {"file": "written"})
    api.refused(409, "unmount", {"directory": place})
    assert api.call("pack", source=place, name="base")["bytes_read"] == len("written")
    api.call("unmount", directory=place)
    assert repo.cat("base", "file") == b"written" and not repo.pin_list()


def test_a_repository_that_was_made_again_is_opened_again(api, source, tmp_path):
    write_tree(source, {"file": noise(5000)})
    key, place = {"Vhs-Key": "ab" * 32}, tmp_path / "again"
    for _ in range(2):
        shutil.rmtree(place, ignore_errors=True)
        with vhs.Repository.open(place, create=True, key=b"\xab" * 32) as repo:
            assert api.post("pack", {"source": source, "name": "work", "repo": place}, key).status == 200
            assert repo.cat("work", "file") == noise(5000)


def test_the_library_and_the_commands_load_no_http_library(base, repo, tmp_path):
    program = """
import importlib, json, sys, vhs, vhs.cli.main, vhs.host.keeper, vhs.host.server, vhs.mount.service.control
for module, _ in vhs.cli.main.COMMANDS.values():
    importlib.import_module(f"vhs.cli.{module}")
vhs.Repository.open(sys.argv[1]).edit("base", put={"new": sys.executable})
print(json.dumps([*sys.modules]))"""
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", program, repo.location]))
    assert not {"aiohttp", "asyncio", "fastjsonschema", "prometheus_client", "vhs.host.http"} & {*loaded}
