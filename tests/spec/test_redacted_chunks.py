"""Where invariant 4 ends: vhs and the spec's reader accept and refuse the same redacted chunks."""

import os
from pathlib import Path

import pytest

import vhs
from tests.spec import reader
from tests.support.saves import rewrite
from tests.support.trees import noise, write_tree
from vhs.format import redaction
from vhs.format.protection import Protection

PAGE, BLOCK = 4096, 1 << 15
ORIGINAL, WRITTEN, OTHER = noise(2 * BLOCK), noise(PAGE, 1), noise(BLOCK, 2)
CHUNK_ID = Protection().digest(ORIGINAL[:BLOCK])


@pytest.fixture
def whole(repo, source):
    """Return a snapshot that has the first chunk whole. The name `vm` is at its child, which slices it.

    Neither uses the chunk that follows in the frame, which leaves room for the redacted form.
    """
    saved = [repo.pack(write_tree(source, {"memory": bytes(4 * BLOCK)}) / "memory", name="vm")]
    for writes in {0: ORIGINAL[:BLOCK], 2 * BLOCK: ORIGINAL[BLOCK:]}, {2 * BLOCK: bytes(BLOCK)}, {0: WRITTEN}:
        with open(source / "diff", "wb") as file:
            file.truncate(4 * BLOCK)
            for offset, data in writes.items():
                os.pwrite(file.fileno(), data, offset)
        saved.append(repo.pack(sparse_diffs={"memory": source / "diff"}, name="vm", level=0))
    repo.forget(*saved[:2])
    return saved[2].id


@pytest.fixture(params=["vhs", "spec"])
def first_block(request, repo, tmp_path):
    """Return a function that reads the first block of a snapshot, and gives None if that is refused."""

    def read(ref):
        target = tmp_path / os.urandom(4).hex()
        try:
            with vhs.Repository.open(repo.location) as cold:
                if request.param == "spec":
                    reader.Snapshot(repo.location, f"snapshots/{cold.show(ref).id}").restore(target)
                else:
                    cold.restore(ref, target)
        except (vhs.DamagedError, reader.RefusedError):
            return None
        return target.read_bytes()[:BLOCK]

    return read


def replace_first_chunk(repo, whole, stored):
    (pack, offset, *_), at = reader.Snapshot(repo.location, f"snapshots/{whole}").entries[1].locations[0]
    path = Path(repo.location, "packs", pack.hex())
    path.chmod(0o600)
    rewrite(path, stored, offset + at)


def test_what_gc_has_redacted_is_read(repo, whole, first_block):
    repo.forget(whole)
    repo.gc(thorough=True)
    assert first_block("vm") == WRITTEN + ORIGINAL[PAGE:BLOCK]


def test_other_bytes_under_a_right_digest_pass_for_a_slice_but_never_for_the_whole(repo, whole, first_block):
    assert first_block(whole) == ORIGINAL[:BLOCK]
    replace_first_chunk(repo, whole, redaction.redact(Protection(), CHUNK_ID, OTHER, ((PAGE, BLOCK),)))
    assert first_block("vm") == WRITTEN + OTHER[PAGE:]
    assert first_block(whole) is None


@pytest.mark.parametrize(
    "kept",
    [
        ((0, BLOCK),),
        ((0, PAGE), (PAGE, BLOCK)),
        ((0, 2 * PAGE), (PAGE, BLOCK)),
        ((PAGE, BLOCK), (0, 1)),
        ((PAGE + 1, BLOCK),),
    ],
    ids=["whole", "touching", "overlapping", "out of order", "too short"],
)
def test_ranges_that_no_writer_may_keep_are_refused(repo, whole, first_block, kept):
    replace_first_chunk(repo, whole, redaction.redact(Protection(), CHUNK_ID, OTHER, kept))
    assert first_block("vm") is None


def test_a_digest_of_other_bytes_is_refused(repo, whole, first_block):
    stored = redaction.redact(Protection(), CHUNK_ID, ORIGINAL[:BLOCK], ((PAGE, BLOCK),))
    replace_first_chunk(repo, whole, OTHER + stored[BLOCK:])
    assert first_block("vm") is None


def test_in_an_encrypted_repository_the_digest_takes_the_key(encrypted, repo):
    keyed, kept = repo._repo.protection, ((PAGE, BLOCK),)
    for maker, readable in (keyed, kept), (Protection(), ()):
        stored = redaction.redact(maker, CHUNK_ID, OTHER, kept)
        assert redaction.readable_ranges(keyed, stored, 0, BLOCK, CHUNK_ID) == readable
