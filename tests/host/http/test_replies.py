"""The reply that the gateway writes itself, beside those that aiohttp writes."""

import time
from email.utils import parsedate_to_datetime

import pytest

from testbed.api_client import connect

HEALTHY = b'{"ok": true}\n'


def test_the_usual_reply_is_as_the_others_are(api, base):
    usual, closing = (api.post("ls", {"ref": "base"}, headers) for headers in ({}, {"Connection": "close"}))
    assert (usual.status, usual.body) == (closing.status, closing.body) and usual.json()["items"]
    for name in ("Content-Type", "Content-Length"):
        assert usual.headers[name] == closing.headers[name]
    assert abs(parsedate_to_datetime(usual.headers["Date"]).timestamp() - time.time()) < 3600


@pytest.mark.parametrize("last", [b"HTTP/1.0", b"HTTP/1.1\r\nHost: h\r\nConnection: close"])
def test_a_connection_lasts_until_its_client_asks_for_the_end(api, last):
    kept = [b"%b /healthz HTTP/1.1\r\nHost: h\r\n\r\n" % method for method in (b"GET", b"HEAD", b"GET")]
    with connect(api.path) as channel, channel.makefile("rb") as replies:
        channel.sendall(b"".join([*kept, b"GET /healthz %b\r\n\r\n" % last]))
        _, *each = replies.read().split(b"HTTP/1.")
    assert [reply.partition(b"\r\n\r\n")[2] for reply in each] == [HEALTHY, b"", HEALTHY, HEALTHY]
