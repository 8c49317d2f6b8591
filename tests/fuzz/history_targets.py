"""Configs, and the texts that are compared and merged."""

import json

from tests.fuzz.bench import join, split
from vhs.arguments.json_objects import parse_object
from vhs.format.snapshot_config import ConfigChange, decode_config, encode_config
from vhs.history.lines import hunks_between, lines_of, merge_lines
from vhs.history.merge.values import merge_configs


def snapshot_config(bench):
    def run(data):
        stored, patch, other = split(data, 3)
        changed = ConfigChange.check(parse_object(patch, "it"), None, None).applied_to(stored)
        assert encode_config(decode_config(changed)) == changed
        merge_configs(stored, changed, other, "ours")

    configs = (
        {"env": {"A": "\udcff"}, "image": {"a": [1.5, None]}},
        {"env": {"A": None}, "b": {}},
        {"image": {"a": 1}},
    )
    return [join(*(json.dumps(config).encode() for config in configs))], run


def merged_texts(bench):
    def run(data):
        old, ours, theirs = texts = [lines_of(text.replace(b"\0", b"\n")) for text in split(data, 3)]
        if None not in texts:
            assert (
                merge_lines(old, ours, old, None)
                == merge_lines(old, ours, ours, None)
                == (b"".join(ours), False)
            )
            assert merge_lines(old, ours, theirs, "theirs") == merge_lines(old, theirs, ours, "ours")
            for hunk in reversed(hunks_between(old, ours)):
                old[hunk.old_start : hunk.old_stop] = ours[hunk.new_start : hunk.new_stop]
            assert old == ours

    return [join(b"a\nb\n\nb\nc", b"a\n\nb\n\nb\nc\n", b"b\nb\nc")], run


TARGETS = [snapshot_config, merged_texts]
