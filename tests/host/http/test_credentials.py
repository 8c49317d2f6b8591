"""Whose credentials and key a call has, and that none of them is ever shown."""

import json
import os
from contextlib import closing
from pathlib import Path

import vhs
from tests.support.gateways import Api, file_target, head
from tests.support.keys import write_key
from tests.support.mounts import children_of, need_mounts
from tests.support.services import eventually
from tests.support.trees import write_tree
from vhs.host.http.limits import MAX_LINE
from vhs.store import open_store

SECRET = "a-secret-that-is-never-shown"


def own_variables(**changes):
    variables = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    return {"Vhs-Environment": json.dumps(variables | changes)}


def test_calls_have_the_services_credentials_and_key_unless_they_bring_their_own(
    serve, s3_url, source, tmp_path
):
    need_mounts()
    key = write_key(tmp_path / "key").read_text().strip()
    api = serve("--repo", s3_url, env={"VHS_KEY_FILE": str(tmp_path / "key")})
    replies = [api.post("init", {"encrypt": True})]
    assert replies[0].json() == {"repository": s3_url, "created": True, "encrypted": True}
    api.call("pack", source=write_tree(source, {"file": "data"}), name="base")
    api.call("cache_clear")
    api.call("mount", ref="base", directory=tmp_path / "place")
    assert (tmp_path / "place/file").read_text() == "data"
    for headers, status in [
        (own_variables() | {"Vhs-Key": key}, 200),
        (own_variables(AWS_SECRET_ACCESS_KEY=SECRET), 403),
        ({"Vhs-Key": SECRET.encode().ljust(32).hex()}, 403),
        ({"Vhs-Key": "none"}, 403),
        ({"Vhs-Key": SECRET}, 400),
        ({"Vhs-Environment": f'{{"AWS_SECRET_ACCESS_KEY": "{SECRET}'}, 400),
        ({"Vhs-Environment": json.dumps({f"AWS_SECRET_ACCESS_KEY={SECRET}": ""})}, 400),
        ({"Vhs-Environment": SECRET.ljust(MAX_LINE + 1, "x")}, 400),
        ({}, 200),
    ]:
        replies.append(api.exchange("GET", file_target(ref="base", path="file"), None, headers))
        assert replies[-1].status == status, replies[-1].body
    replies.append(api.post("list", {"repo": f"s3://user:{SECRET}@bucket/prefix"}))
    replies.append(api.post("pack", {"source": source, "tags": {"token": [SECRET]}}))
    replies.append(api.post("lease_release", {"name": "base", "token": SECRET}))
    assert [reply.status for reply in replies[-3:]] == [400] * 3
    malformed = api.send_raw(head("GET", "/healthz", Vhs_Key=f"{SECRET}\x01")).recv(4096)
    assert malformed.startswith(b"HTTP/1.")

    processes = [api.keeper.pid, *children_of(api.keeper.pid)]
    shown = [malformed, api.exchange("GET", "/metrics").body, *(reply.body for reply in replies)]
    shown += [
        Path(f"/proc/{pid}/{part}").read_bytes() for pid in processes for part in ("cmdline", "environ")
    ]
    api.call("unmount", directory=tmp_path / "place")
    shown += [path.read_bytes() for path in api.state.rglob("*") if path.is_file()]
    for secret in (SECRET, SECRET.encode().hex(), key, os.environ["AWS_SECRET_ACCESS_KEY"]):
        assert not [text for text in shown if secret.encode() in text]


def test_a_service_that_a_mount_started_lends_nobody_its_credentials(mounts, s3_url, source):
    with vhs.Repository.open(s3_url, create=True) as bucket, closing(Api()) as api:
        shown = mounts(bucket.pack(write_tree(source, {"file": "data"}), name="base"), repo=bucket)
        assert api.refused(403, "show", {"ref": "base"})["error_type"] == "AccessDeniedError"
        assert [mount["directory"] for mount in api.call("mounts")["items"]] == [str(shown)]
        assert api.post("unmount", {"directory": shown}, own_variables()).status == 200
        assert not bucket.pin_list()


def test_a_new_repository_gets_the_key_that_is_asked_for(api, tmp_path):
    assert "'key_file'" in api.refused(400, "init", {"repo": tmp_path / "a", "encrypt": True})["error"]
    assert api.call("init", repo=tmp_path / "a", encrypt=True, key_file=tmp_path / "key")["encrypted"]
    key = {"Vhs-Key": (tmp_path / "key").read_text().strip()}
    assert api.post("init", {"repo": tmp_path / "b"}, key).json()["encrypted"]
    for name in "ab":
        assert api.post("list", {"repo": tmp_path / name}, key).status == 200
        api.refused(403, "list", {"repo": tmp_path / name})


def test_a_bucket_with_another_repository_in_its_place(serve, s3_url):
    api = serve(changes={"host/http/repositories.py": "_TRUSTED_SECONDS = 0"})
    key, target = {"Vhs-Key": "ab" * 32}, file_target(repo=s3_url, name="base", path="file")
    with closing(open_store(s3_url)) as store:
        for _ in range(2):
            store.delete([item.key for item in store.list("")])
            with vhs.Repository.open(s3_url, create=True, key=b"\xab" * 32) as bucket:
                assert api.exchange("PUT", target, b"data", key).status == 200
                assert bucket.cat("base", "file") == b"data"


def test_a_fault_is_logged_without_its_text(serve):
    api = serve(changes={"history/log.py": "def list_snapshots(call, name, *_): raise KeyError(name)"})
    failure = api.refused(500, "list", {"name": SECRET})
    assert "unexpected KeyError" in failure["error"]
    eventually(lambda: "in list_snapshots" in api.log())
    assert SECRET not in api.log() + failure["error"]
