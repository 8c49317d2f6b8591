"""What the stores parse: locations and endpoints as people give them, ETags, and the record of a probe."""

import os
from contextlib import suppress

from vhs.store.location import local_path
from vhs.store.s3.address import endpoint_identity, parse_address
from vhs.store.s3.conditions import parse_pass
from vhs.store.s3.etags import ETagForm, version_of


def location(bench):
    def run(data):
        text = os.fsdecode(data)
        if local_path(text) is None:
            address = parse_address(text)
            assert parse_address(address.url) == address

    return [b"s3://bucket/a/b", b"~/snapshots", b"s3/bucket", b"backup:2024", b"./$HOME/x /"], run


def endpoint(bench):
    def run(data):
        with suppress(ValueError):
            assert "@" not in endpoint_identity(os.fsdecode(data))

    return [b"https://s3.dualstack.eu-west-1.amazonaws.com:443", b"http://user:secret@[::1]:9000/path"], run


def etag(bench):
    def run(data):
        version = version_of(data.decode("latin-1"))
        for spelling in (ETagForm.QUOTED, ETagForm.WEAK):
            assert version_of(spelling.spell(version)) == version

    return [b'"0123abcd-2"', b'W/"0123abcd"', b"0123abcd"], run


def probe_record(bench):
    def run(data):
        if found := parse_pass(data):
            assert data.startswith(found[0].name.encode())

    return [b"QUOTED 1700000000", b"BARE 1"], run


TARGETS = [location, endpoint, etag, probe_record]
