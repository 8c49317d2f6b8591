"""Each wrong setting ends in its own one-line error, which never shows a secret."""

import json
import re
import socket
import traceback
from contextlib import closing
from pathlib import Path

import boto3
import pytest
from botocore.config import Config

from testbed.faults import Fault, Reply
from testbed.fixtures import use_server
from testbed.servers import ACCESS_KEY, SECRET_KEY
from vhs.errors import AccessDeniedError, NoSpaceError, NotFoundError, StoreUnavailableError, UsageError
from vhs.store import open_store
from vhs.store.s3 import clients, connection

SECRET = "hunter2"

READS = [
    lambda store: store.read("config"),
    lambda store: store.read_range("packs/a", 0, 1),
    lambda store: list(store.list("packs/")),
]
WRITES = [
    lambda store: store.put("packs/a", [bytes(8 << 20)]),
    lambda store: store.swap("gc", b"x", None),
    lambda store: store.prepare(),
]
DELETES = [lambda store: store.delete(["packs/a"]), lambda store: store.delete(["packs/a", "packs/b"])]


def assert_clean(error):
    assert "\n" not in str(error)
    shown = "".join(traceback.format_exception(error))
    assert not [secret for secret in (SECRET, SECRET_KEY, ACCESS_KEY) if secret in shown]


def assert_fails(url, kind, message, calls=READS + WRITES + DELETES):
    with closing(open_store(url)) as store:
        assert SECRET not in store.location + store.identity
        for call in calls:
            with pytest.raises(kind, match=message) as caught:
                call(store)
            assert_clean(caught.value)


@pytest.fixture
def minio(server_of_kind):
    """A MinIO server, since moto checks neither keys nor rights."""
    return server_of_kind("minio")


@pytest.fixture
def short_retries(monkeypatch, short_pauses):
    monkeypatch.setattr(connection, "RETRY_SECONDS", 0.05)
    monkeypatch.setattr(connection, "SILENCE_SECONDS", 0.02)


@pytest.fixture
def port():
    """A loopback socket that refuses connections until it is told to listen."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved


@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_wrong_keys(minio, monkeypatch, variable):
    url = use_server(monkeypatch, minio)
    monkeypatch.setenv(variable, SECRET)
    assert_fails(url, AccessDeniedError, "credentials are not valid")


def test_a_key_with_a_line_break(s3_url, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", SECRET + "\nx")
    assert_fails(s3_url, AccessDeniedError, "line break", READS)


def test_no_credentials(s3_url, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert_fails(s3_url, AccessDeniedError, "no credentials were found")


def test_half_the_credentials(s3_url, monkeypatch):
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(AccessDeniedError, match="incomplete") as caught:
        open_store(s3_url)
    assert_clean(caught.value)


def test_a_missing_bucket(s3_url):
    assert_fails("s3://no-such-bucket/prefix", NotFoundError, "bucket no-such-bucket does not exist")


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("AWS_PROFILE", "no-such-profile"),
        ("AWS_REGION", "not a region"),
        ("AWS_ENDPOINT_URL", f"user:{SECRET}@127.0.0.1"),
        ("AWS_ENDPOINT_URL", f"ftp://user:{SECRET}@127.0.0.1"),
        ("AWS_ENDPOINT_URL", f"http://127.0.0.1:{SECRET}"),
        ("AWS_ENDPOINT_URL", f"http://localhost:1/{SECRET}@127.0.0.1"),
    ],
)
def test_a_malformed_setting(s3_url, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(UsageError, match=variable) as caught:
        open_store(s3_url)
    assert_clean(caught.value)


def test_an_endpoint_that_refuses_connections(s3_url, monkeypatch, port, short_retries):
    address = f"127.0.0.1:{port.getsockname()[1]}"
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://user:{SECRET}@{address}/{SECRET}")
    assert_fails(s3_url, StoreUnavailableError, rf"http://{address} cannot be reached \(connection refused\)")


def test_an_endpoint_that_never_answers(s3_url, monkeypatch, port, short_retries):
    port.listen(64)
    monkeypatch.setattr(clients, "SHORT_TIMEOUT", 0.05)
    monkeypatch.setattr(clients, "LONG_TIMEOUT", 3600)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port.getsockname()[1]}")
    assert_fails(s3_url, StoreUnavailableError, r"cannot be reached \(timed out\)")


def test_an_endpoint_that_keeps_failing(s3_url, relay, short_retries):
    relay.rule = lambda request: Fault.SLOW_DOWN
    assert_fails(s3_url, StoreUnavailableError, r"keeps failing \(HTTP 503 SlowDown\)")


@pytest.mark.parametrize(
    ("reply", "kind", "message"),
    [
        (Reply.error(400, "ExpiredToken", SECRET), AccessDeniedError, "have expired"),
        (Reply.error(403, "RequestTimeTooSkewed"), AccessDeniedError, "clock"),
        (Reply.error(403, ACCESS_KEY, SECRET), AccessDeniedError, "lack the right"),
        (Reply.error(400, "KMS.DisabledException", SECRET), AccessDeniedError, "KMS key cannot be used"),
        (Reply.error(400, "KMS.KMSInvalidStateException"), AccessDeniedError, "KMS.KMSInvalidStateException"),
        (
            Reply.error(
                403, "AccessDenied", f"User: {SECRET} is not authorized to perform: kms:Decrypt on it"
            ),
            AccessDeniedError,
            "kms:Decrypt is missing",
        ),
        (Reply.error(507, "XMinioStorageFull"), NoSpaceError, "full"),
        (Reply(404, b"<html><body>Not here</body></html>"), StoreUnavailableError, "an S3 endpoint"),
    ],
)
def test_an_answer_that_ends_the_call(s3_url, relay, short_pauses, reply, kind, message):
    relay.rule = lambda request: reply
    assert_fails(s3_url, kind, message)


@pytest.mark.parametrize(
    ("calls", "rights"),
    [
        (READS[:2], "s3:GetObject .* kms:Decrypt"),
        (READS[2:], "s3:ListBucket"),
        (WRITES, "s3:PutObject .* kms:GenerateDataKey"),
        (DELETES, "s3:DeleteObject"),
    ],
)
def test_a_refusal_that_names_no_right_lists_those_of_the_request(s3_store, relay, calls, rights):
    relay.rule = lambda request: Reply.error(403, "AccessDenied")
    for call in calls:
        with pytest.raises(AccessDeniedError, match=rights):
            call(s3_store)


def test_a_profile_supplies_keys_region_and_endpoint(s3_url, relay, monkeypatch, tmp_path):
    (tmp_path / "config").write_text(
        f"[profile work]\naws_access_key_id={ACCESS_KEY}\naws_secret_access_key={SECRET_KEY}\n"
        f"region=eu-north-1\nendpoint_url={relay.endpoint}\n"
    )
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "REGION", "DEFAULT_REGION", "ENDPOINT_URL"):
        monkeypatch.delenv(f"AWS_{name}")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "work")
    with closing(open_store(s3_url)) as store:
        assert store.identity.startswith(relay.endpoint)  # Checked before any request can go elsewhere.
        assert store.read("config") is None
    assert "/eu-north-1/s3/" in relay.requests[0].headers["authorization"]


@pytest.mark.parametrize("role", ["reader", "writer", "gc"])
def test_the_documented_rights_are_enough_and_no_more(minio, monkeypatch, role):
    url = use_server(monkeypatch, minio)
    page = (Path(__file__).parents[3] / "docs/s3.md").read_text()
    policy = re.search(r"```json\n(.*?)```", page, re.DOTALL)[1]
    policy = json.loads(
        policy.replace("BUCKET/PREFIX", url.removeprefix("s3://")).replace("BUCKET", minio.bucket)
    )
    dropped = {"reader": ("Write", "Delete"), "writer": ("Delete",), "gc": ()}[role]
    policy["Statement"] = [statement for statement in policy["Statement"] if statement["Sid"] not in dropped]
    tokens = boto3.Session().client("sts", endpoint_url=minio.endpoint, config=Config(proxies={}))
    keys = tokens.assume_role(
        RoleArn="arn:minio:iam:::role/unused", RoleSessionName=role, Policy=json.dumps(policy)
    )["Credentials"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", keys["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", keys["SecretAccessKey"])
    monkeypatch.setenv("AWS_SESSION_TOKEN", keys["SessionToken"])

    refused = {"reader": WRITES + DELETES, "writer": DELETES, "gc": []}[role]
    with closing(open_store(url)) as store:
        for call in READS + WRITES + DELETES:
            if call not in refused:
                call(store)
        assert (store.read("gc") is None) == (role == "reader")
    assert_fails(url, AccessDeniedError, "lack the right", refused)
