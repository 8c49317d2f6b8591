"""What the gateway parses of a request: its body, its query and its credentials."""

import json

from tests.fuzz.bench import join, split
from vhs.arguments.json_objects import parse_object
from vhs.host.http.credentials import ENVIRONMENT, KEY, Credentials
from vhs.host.http.fields import check_fields, parse_query
from vhs.host.http.files import upload_fields
from vhs.host.http.operations import operations_of
from vhs.host.http.peers import Peer


def http_body(bench):
    """The first byte picks the operation, whose fields are checked but which is not called."""
    operations = list((by_name := operations_of()).values())

    def run(data):
        operation = operations[int.from_bytes(data[:1]) % len(operations)]
        given = check_fields(operation.fields, parse_object(data[1:], "the body"))
        operation.check_paths(given, Peer())

    seeds = {
        "pack": {"parts": {"a": "/b"}, "tags": {"k": "\udcff"}, "idmap": [[0, 1, 2], "3:4:5"], "level": 3},
        "fork": {"ref": "a", "names": ["b"], "keep_last": "all", "expires": 1.5, "repo": "s3://c/d"},
        "export": {"ref": "a", "target": "/b", "format": None},
    }
    return [bytes([list(by_name).index(name)]) + json.dumps(seeds[name]).encode() for name in seeds], run


def http_query(bench):
    fields = upload_fields(operations_of())

    def run(data):
        check_fields(fields, parse_query(data.decode(errors="surrogateescape")))

    return [b"name=a&path=b+c%2F%ff&if_current=", b"path=%E2%82%AC&repo=/a;b"], run


def http_credentials(bench):
    def run(data):
        texts = (part.decode(errors="surrogateescape") for part in split(data, 2))
        hash(Credentials((), False, None).with_headers(dict(zip((ENVIRONMENT, KEY), texts, strict=True))))

    return [join(b'{"AWS_REGION": "a", "https_proxy": "\\u00e9"}', b"ab" * 32), join(b"{}", b"none")], run


TARGETS = [http_body, http_query, http_credentials]
