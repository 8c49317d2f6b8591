import pytest

import vhs
from vhs.arguments.json_objects import parse_object


def test_only_no_data_at_all_stands_for_an_empty_object():
    assert parse_object(b"", "the body") == parse_object(b"\xef\xbb\xbf{}", "the body") == {}
    for data in (b"\xef\xbb\xbf", b"\xff\xfe", b" "):
        with pytest.raises(vhs.UsageError, match="the body is not JSON"):
            parse_object(data, "the body")
