"""What a process has decoded is bounded in bytes and in age."""

from vhs.cache import memory
from vhs.cache.memory import Recent


def held(recent):
    return "".join(key for key in "abcd" if recent.get(key))


def test_the_least_recently_used_make_room():
    recent = Recent(4, len)
    recent.add("a", b"aa")
    recent.add("b", b"bb")
    recent.get("a")
    recent.add("c", b"c")
    assert held(recent) == "ac"
    recent.add("d", b"too large")
    assert held(recent) == ""


def test_a_new_item_displaces_those_that_have_lain_unused(monkeypatch):
    now = 0
    monkeypatch.setattr(memory, "monotonic", lambda: now)
    mortal, lasting = Recent(100, len, lifetime=60), Recent(100, len)
    for recent in (mortal, lasting):
        now = 0
        recent.add("a", b"a")
        recent.add("b", b"b")
        now = 50
        recent.get("a")
        now = 100
        recent.add("c", b"c")
    assert (held(mortal), held(lasting)) == ("ac", "abc")
