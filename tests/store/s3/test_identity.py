"""One bucket has one identity, however it is reached. Opening a store sends no request."""

from contextlib import closing

import pytest

from vhs.store import open_store
from vhs.store.s3.address import endpoint_identity

AWS = "https://s3.amazonaws.com"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, AWS),
        ({"AWS_REGION": "eu-west-1"}, AWS),
        ({"AWS_DEFAULT_REGION": "auto"}, AWS),
        ({"AWS_REGION": "us-east-2", "AWS_USE_FIPS_ENDPOINT": "true"}, AWS),
        ({"AWS_USE_DUALSTACK_ENDPOINT": "true"}, AWS),
        ({"AWS_REGION": "cn-northwest-1"}, "https://s3.cn-north-1.amazonaws.com.cn"),
        ({"AWS_REGION": "us-gov-east-1"}, "https://s3.us-gov-west-1.amazonaws.com"),
        ({"AWS_REGION": "eu-west-1", "AWS_ENDPOINT_URL": "http://store.example"}, "http://store.example"),
    ],
)
def test_the_region_is_no_part_of_the_identity(relay, monkeypatch, settings, expected):
    for name in ("http_proxy", "https_proxy"):  # So that a request could not leave loopback.
        monkeypatch.setenv(name, relay.endpoint)
    for name in ("AWS_ENDPOINT_URL", "AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name)
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    with closing(open_store("S3://bucket/prefix/")) as store:
        assert store.identity == f"{expected} s3://bucket/prefix"
    assert relay.connections == 0


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://s3.eu-west-1.amazonaws.com/", AWS),
        ("https://s3-eu-west-1.amazonaws.com:443", AWS),
        ("https://bucket.vpce-1a2b-3c4d.s3.us-east-1.vpce.amazonaws.com", AWS),
        ("https://user:secret@Store.example.:443/", "https://store.example"),
        ("http://store.example:80", "http://store.example"),
        ("http://store.example:443", "http://store.example:443"),
        ("https://s3.eu-west-1.store.example", "https://s3.eu-west-1.store.example"),
        ("https://s3-outposts.eu-west-1.amazonaws.com", "https://s3-outposts.eu-west-1.amazonaws.com"),
    ],
)
def test_only_spellings_of_one_endpoint_are_merged(url, expected):
    assert endpoint_identity(url) == expected
