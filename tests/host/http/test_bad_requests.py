"""Requests that are wrong, each of which is told why and changes nothing."""

import http.client
import json
import os

from tests.support.gateways import file_target, head
from vhs.host.http.limits import MAX_BODY, MAX_LINE

WRONG_FIELDS = [
    ("show", {}, "the field 'ref' is missing"),
    ("show", {"ref": "base", "reff": 1}, "there is no field 'reff'; the fields are ref, repo"),
    ("show", {"ref": "base", "a\nb\ud800": 1}, r"there is no field 'a\nb\\ud800'"),
    ("show", {"ref": 7}, "the field 'ref' must be a string"),
    ("show", {"ref": None}, "the field 'ref' must be a string"),
    ("show", {"ref": "\ud800"}, "the field 'ref' holds a NUL, or a character"),
    ("show", {"ref": "base", "repo": "repo"}, "'repo' must be an absolute path, or s3://bucket/prefix"),
    ("show", {"ref": "base", "repo": ""}, "'repo' must be an absolute path"),
    ("fork", {"ref": "base"}, "the field 'names' is missing"),
    ("fork", {"ref": "base", "names": "new"}, "the field 'names' must be a list of 1 or more, each a string"),
    ("fork", {"ref": "base", "names": ["new"], "exist_ok": "false"}, "'exist_ok' must be true or false"),
    ("fork", {"ref": "base", "names": ["new"], "tags": {"a": 1}}, "'tags' must be an object, each value a"),
    ("fork", {"ref": "base", "names": ["new"], "keep_last": "some"}, "'keep_last' must be a whole number"),
    ("fork", {"ref": "base", "names": ["new"], "keep_last": 0}, "the field 'keep_last'"),
    ("fork", {"ref": "base", "names": ["new"], "expires": "soon"}, "the field 'expires'"),
    ("fork", {"ref": "base", "names": ["new", "two words"]}, "the field 'names'"),
    ("fork", {"ref": "base", "names": []}, "the field 'names'"),
    ("fork", {"ref": "base", "names": ["new"], "cancel": None}, "there is no field 'cancel'"),
    ("lease_acquire", {"name": "base", "wait": "long"}, "the field 'wait'"),
    ("lease_acquire", {"name": "base", "ttl": 0}, "the field 'ttl' is wrong"),
    ("name_set", {"name": "a b", "ref": "a b"}, "the field 'name' is wrong"),
    ("name_set", {"name": "base", "tags": {"a=": ""}}, "the field 'tags' is wrong"),
    ("cat", {"ref": "base", "path": "../file"}, "the field 'path' is wrong"),
    ("list", {"cursor": "?"}, "the field 'cursor' is wrong"),
    ("list", {"limit": True}, "'limit' must be a whole number"),
    ("list", {"limit": 10**30}, "'limit' must be a whole number below 2^53"),
    ("pack", {"source": "source"}, "the field 'source' must be an absolute path"),
    ("pack", {"source": "~/source"}, "the field 'source' must be an absolute path"),
    ("pack", {"source": "/a\0b"}, "the field 'source' holds a NUL"),
    ("pack", {"parts": {"disk": "disk"}}, "'parts' must be an object, each value an absolute path"),
    (
        "export",
        {"ref": "base", "target": "/dev/null"},
        "'target' must name a file, and /dev/null is a stream",
    ),
]
WRONG_BODIES = [
    (b"{", "the body is not JSON: Expecting property name"),
    (b"ref=base", "the body is not JSON"),
    (b'["base"]', "the body must be a JSON object"),
    (b'{"ref": "\xff"}', "the body is not UTF-8"),
    (b'{"ref": "base", "ref": "other"}', "'ref' is given twice"),
    (b'{"ref": NaN}', "NaN is not JSON"),
    (b"[" * 100_000, "nested too deeply"),
    (b'{"ref": %b}' % (b"9" * 5000), "too long a number"),
]


def reply_on(channel):
    (response := http.client.HTTPResponse(channel)).begin()
    return response.status, json.loads(response.read())["error"]


def test_a_wrong_field_or_body_is_named(api, repo, base, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    pipes = [("import", {"archive": pipe}, "is a stream"), ("init", {"key_file": pipe}, "is a stream")]
    for method, fields, message in [*WRONG_FIELDS, *pipes]:
        failure = api.refused(400, method, fields)
        assert message in failure["error"] and (failure["error_type"], failure["exit_status"]) == (
            "UsageError",
            2,
        )
    for body, message in WRONG_BODIES:
        reply = api.exchange("POST", "/v1/show", body)
        assert reply.status == 400 and message in reply.json()["error"]
    assert [name.name for name in repo.name_list()] == ["base"]
    assert api.exchange("POST", "/v1/show", b'\xef\xbb\xbf{"ref": "base"}\r\n').json()["id"] == base.id


def test_a_wrong_route_method_query_or_header(api, base):
    for method, target, headers, status, message in [
        ("POST", "/v1/_call", {}, 404, "there is no route '/v1/_call'"),
        ("POST", "/v1/close", {}, 404, "there is no route"),
        ("GET", "/v1/gc", {}, 405, "/v1/gc takes only POST"),
        ("POST", "/v1/gc?dry_run=true", {}, 400, "give the field 'dry_run' in the JSON body"),
        ("GET", "/v1/file?path=file", {}, 400, "the field 'ref' is missing"),
        ("GET", "/v1/file?ref=base&ref=base", {}, 400, "'ref' is given twice"),
        ("PUT", file_target(path="a"), {}, 400, "the field 'name' is missing"),
        ("PUT", file_target(name="base", path="a/"), {}, 400, "the field 'path' is wrong"),
        ("PUT", file_target(name="base"), {}, 400, "the field 'path' is missing"),
        ("PUT", file_target(name="base", path="a", nam="b"), {}, 400, "there is no field 'nam'"),
        ("PUT", file_target(name="base", path="a"), {"Content-Encoding": "gzip"}, 400, "Content-Encoding"),
        ("PUT", file_target(name="base", path="a"), {"Content-Range": "bytes 1-2/9"}, 400, "Content-Range"),
        ("POST", "/v1/list", {"Vhs-Key": "abc"}, 400, "the header Vhs-Key must be the 64 hexadecimal"),
        ("POST", "/v1/list", {"Vhs-Environment": "A=b"}, 400, "the header Vhs-Environment is not JSON"),
        ("POST", "/v1/list", {"Vhs-Environment": '{"LD_PRELOAD": ""}'}, 400, "and not 'LD_PRELOAD'"),
        ("POST", "/v1/list", {"Vhs-Environment": '{"AWS_REGION": 1}'}, 400, "'AWS_REGION' in the header"),
    ]:
        reply = api.exchange(method, target, None, headers)
        assert reply.status == status and message in reply.json()["error"]
    assert api.exchange("DELETE", "/v1/file").headers["Allow"] == "GET, PUT, HEAD"
    for garbage in (b"NONSENSE\r\n\r\n", head("GET", "/healthz", Long="x" * (MAX_LINE + 1))):
        assert reply_on(api.send_raw(garbage)) == (
            400,
            f"the request is not HTTP/1.1, or has a line of over {MAX_LINE:,} bytes",
        )
    assert api.call("show", ref="base")["id"] == base.id


def test_an_outsize_body_is_refused_unread(api, base):
    for extra in ({}, {"Expect": "100-continue"}):
        channel = api.send_raw(head("POST", "/v1/show", Content_Length=1 << 40, **extra))
        assert channel.recv(4096).startswith(b"HTTP/1.1 413 ")
    endless = api.send_raw(head("POST", "/v1/show", Transfer_Encoding="chunked"))
    endless.sendall(b"%x\r\n%b" % (1 << 40, bytes(MAX_BODY + 1)))
    assert reply_on(endless)[0] == 413

    fits = b'{"ref": "base"}'.ljust(MAX_BODY)
    assert api.exchange("POST", "/v1/show", fits + b" ").status == 413
    assert api.exchange("POST", "/v1/show", fits).status == 200
