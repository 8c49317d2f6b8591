"""What `merge` and `rebase` do beyond git: metadata, hard links, images, and their cost."""

import json
import os
import subprocess
import tarfile

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

import vhs
from tests.support.needs import need_program, need_root
from tests.support.random_edits import EDITS, Editor
from tests.support.reads import cold, decoded_leaves
from tests.support.trees import noise, write_tree
from vhs.history import lines
from vhs.history.merge import trees

XATTR = "python3 -c 'import os, sys; os.setxattr(*map(os.fsencode, sys.argv[1:]))'"


def entries(repo, ref):
    return {entry.path: entry for entry in repo.ls(ref, recursive=True)}


def conflicts(repo, *refs):
    before = repo.list(), repo.du().bytes_stored
    with pytest.raises(vhs.ConflictError) as refusal:
        repo.merge(*refs)
    assert (repo.list(), repo.du().bytes_stored) == before and refusal.value.snapshot_id is None
    return {conflict.path: conflict.kind for conflict in refusal.value.conflicts}


def test_content_mode_owner_and_xattrs_merge_apart(repo, branch):
    need_root()
    base = branch(None, f"seq 9 >file; {XATTR} file user.both old; echo >touched; echo >gone")
    ours = branch(
        base, f"(echo one; seq 2 9) >file; chown 5:6 file; {XATTR} file user.ours 1; touch -d @5 touched gone"
    )
    theirs = branch(
        base, f"echo ten >>file; chmod 700 file; {XATTR} file user.theirs 2; touch -d @7 touched; rm gone"
    )
    merged = repo.merge(ours, theirs, name="work", tags={"kind": "merge"})
    found = entries(repo, "work")
    assert repo.cat(merged, "file") == b"one\n2\n3\n4\n5\n6\n7\n8\n9\nten\n"
    assert (found["file"].mode, found["file"].uid, found["file"].gid) == (0o700, 5, 6)
    assert dict(found["file"].xattrs) == {"user.both": b"old", "user.ours": b"1", "user.theirs": b"2"}
    assert found["file"].mtime_ns > entries(repo, theirs)["file"].mtime_ns
    assert [*found] == ["file", "touched"] and found["touched"].mtime_ns == 7 * 10**9
    assert (merged.parent, merged.second_parent, merged.ancestor) == (ours.id, theirs.id, base.id)
    assert merged.tags == {"kind": "merge"} and repo.show("work").second_parent == theirs.id


def test_each_kind_of_conflict_and_each_preference(repo, branch):
    base = branch(
        None, "seq 9 >text; printf '\\0' >binary; touch mode kept; mkdir d; touch d/old; ln -s a link"
    )
    ours = branch(
        base,
        "sed -i 's/1/ours/; s/5/five/' text; echo 1 >>binary; chmod 600 mode; "
        "echo 1 >kept; touch d/new; ln -sf b link",
    )
    theirs = branch(
        base,
        "sed -i 's/1/theirs/; s/9/nine/' text; echo 22 >>binary; chmod 700 mode; "
        "rm -r kept d; echo >d; ln -sf c link",
    )
    assert conflicts(repo, ours, theirs) == {
        "binary": "binary",
        "d": "file and directory",
        "kept": "changed and deleted",
        "link": "both changed",
        "mode": "both changed",
        "text": "both changed",
    }
    for prefer, winner in (("ours", ours), ("theirs", theirs)):
        merged = repo.merge(ours, theirs, prefer=prefer)
        assert repo.cat(merged, "text") == f"{prefer}\n2\n3\n4\nfive\n6\n7\n8\nnine\n".encode()
        differing = [item.path for item in repo.diff(winner, merged) if item.aspects != ("mtime",)]
        assert differing == (["d/old", "text"] if prefer == "ours" else ["text"])
        assert len(merged.resolved) == 6


def test_images_and_huge_files_are_never_merged_or_read(repo, tmp_path):
    def save(first, last, **options):
        files = {
            "image": f"{first}\n2\n3\n{last}\n",
            "tree/huge": b"%b\n%b\n%b" % (first.encode(), long, last.encode()),
        }
        write_tree(tmp_path, files)
        return repo.pack(parts={name: tmp_path / name for name in ("image", "tree")}, **options)

    long = noise(lines.MAX_TEXT // 2).hex().encode()
    base = save("1", "4")
    sides = save("one", "4", parent=base), save("1", "four", parent=base)
    with cold(repo) as (opened, lengths):
        assert conflicts(opened, *sides) == {"image": "binary", "tree/huge": "binary"}
    assert sum(lengths) < 100_000
    assert repo.cat(repo.merge(*sides, prefer="theirs"), "image") == b"1\n2\n3\nfour\n"
    with pytest.raises(vhs.UsageError, match=r"is a tree, and .* is the one file image"):
        repo.merge(base, repo.pack(tmp_path / "image", parent=base))


@pytest.mark.parametrize(
    ("ours", "theirs", "links"),
    [
        ("echo x >>a", "printf '0\\n1\\n2\\n3\\n' >b", {"a": 2, "b": 2}),
        ("ln a c", "ln a d", dict.fromkeys("abcd", 4)),
        ("mv b c", "mv b d", dict.fromkeys("acd", 3)),
        ("echo x >>a", "ln a c", {"a": 2, "b": 2, "c": 1}),
        ("rm a", "chmod 600 a; touch c", None),
        ("rm a", "ln b c", {"b": 2, "c": 2}),
    ],
)
def test_hard_links_are_counted_again(repo, branch, tmp_path, ours, theirs, links):
    base = branch(None, "seq 3 >a; ln a b")
    merged = repo.merge(branch(base, ours), branch(base, theirs), prefer=None if links else "ours")
    repo.restore(merged, top := tmp_path / "merged")
    counts = {path: entry.links for path, entry in entries(repo, merged).items()}
    assert counts == {path.name: path.stat().st_nlink for path in top.iterdir()}
    assert counts == (links or {"b": 1, "c": 1})


@seed(1)
@settings(max_examples=30, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(*[st.lists(EDITS, min_size=2, max_size=10)] * 3, st.sampled_from(["ours", "theirs"]))
def test_any_merge_is_a_tree_that_a_disk_can_hold(repo, tmp_path_factory, first, left, right, prefer):
    def save(parent, edits):
        top = tmp_path_factory.mktemp("tree")
        parent and repo.restore(parent, top)
        Editor(top, tmp_path_factory.mktemp("outside")).apply(edits)
        return repo.pack(top, parent=parent)

    base = save(None, first)
    ours, theirs = save(base, left), save(base, right)
    merged = repo.merge(ours, theirs, prefer=prefer)
    assert not repo.diff(merged, save(merged, []))
    mirrored = repo.rebase(theirs, onto=ours, prefer="theirs" if prefer == "ours" else "ours")
    assert all(set(item.aspects or "?") <= {"mtime", "links"} for item in repo.diff(merged, mirrored))
    assert not repo.diff(repo.merge(base, ours), ours) and not repo.diff(repo.merge(ours, ours), ours)


def test_only_the_pages_that_differ_and_the_texts_that_both_changed_are_read(repo, source, monkeypatch):
    files = {f"d{number % 50}/f{number}": noise(300, number) for number in range(10_000)}
    base = repo.pack(write_tree(source, files | {"text": "1\n2\n3\n", "large": noise(3 << 20)}))
    sides = []
    for number, text in enumerate(("one\n2\n3\n", "1\n2\nthree\n")):
        with repo.edit(base) as edit:
            edit.write("text", text)
            edit.write(f"d{number}/f{number}", "edited")
        with repo.edit(edit.saved) as edit:
            edit.write(f"d{number}/new", noise(2 << 20, number + 1))
        sides.append(edit.saved)
    monkeypatch.setattr(trees, "_KEPT_TEXT", 0)
    for call in (
        lambda opened: opened.merge(*sides),
        lambda opened: opened.diff(*sides, stat=True, path="text"),
    ):
        with cold(repo) as (opened, lengths), decoded_leaves() as leaves:
            call(opened)
        assert len(leaves) < 25 and sum(lengths) < 1_500_000
    assert repo.cat(repo.list()[0], "text") == b"one\n2\nthree\n"


def test_a_dry_run_and_the_conditions_on_a_name(repo, branch):
    base = branch(None, "touch a b; seq 3 >text")
    ours = branch(base, "sed -i s/1/4/ text", name="work")
    theirs = branch(base, "rm a; touch c; sed -i s/3/5/ text")
    plan = repo.merge("work", theirs, name="work", dry_run=True)
    changes = {change.path: change.action for change in plan.changes if change.path != "."}
    assert changes == {"a": "remove", "c": "create", "text": "update"} and len(repo.list()) == 3
    with pytest.raises(vhs.ConflictError, match="not at") as refusal:
        repo.merge("work", theirs, name="work", if_current=base)
    assert repo.show(refusal.value.snapshot_id).second_parent == theirs.id
    with repo.lease("work") as lease:
        with pytest.raises(vhs.ConflictError, match="leased"):
            repo.rebase("work", onto=theirs, name="work")
        rebased = repo.rebase("work", onto=theirs, name="work", lease=lease, if_current=ours)
    assert (rebased.parent, rebased.second_parent, repo.show("work").id) == (theirs.id, ours.id, rebased.id)


def test_exclusions_merge_too(repo, branch, tmp_path):
    base = branch(None, "printf 'a\\nb\\nc\\n' >.vhsignore")
    ours, theirs = (
        branch(base, "sed -i s/a/x/ .vhsignore", exclude="p"),
        branch(base, "echo y >>.vhsignore", exclude="q"),
    )
    merged = repo.merge(ours, theirs)
    top = write_tree(tmp_path / "top", dict.fromkeys("axypq", ""))
    repo.restore(merged, top, overwrite=True)
    assert sorted(os.listdir(top)) == [".vhsignore", "p", "q", "x", "y"]


def test_a_sandbox_with_its_own_npm_install_runs_on_an_updated_base(repo, branch, tmp_path, monkeypatch):
    need_program("npm", "node")
    monkeypatch.setenv("HOME", str(tmp_path))

    def install(*packages):
        archives = []
        for name, version in packages:
            manifest = json.dumps({"name": name, "version": f"{version}.0.0"})
            files = {"package.json": manifest, "index.js": f"module.exports = '{name} {version}'"}
            archives.append(tmp_path / f"{name}-{version}.tgz")
            with tarfile.open(archives[-1], "w:gz") as archive:
                archive.add(write_tree(tmp_path / "package", files), "package")
        quietly = "--offline --silent --no-audit --no-fund --no-update-notifier"
        return f"npm install {quietly} {' '.join(map(str, archives))}"

    start = """echo '{\n  "name": "app"\n}' >package.json; """
    branch(None, start + install(("alpha", 1), ("middle", 1), ("more", 1)), name="base")
    branch("base", install(("zeta", 1)), name="sandbox")
    branch("base", install(("alpha", 2)), name="base")
    repo.restore(repo.rebase("sandbox", onto="base", name="sandbox"), top := tmp_path / "rebased")
    script = "console.log(require('alpha'), require('zeta'))"
    assert subprocess.check_output(["node", "-e", script], cwd=top, text=True) == "alpha 2 zeta 1\n"
    listed = json.loads(subprocess.check_output(["npm", "ls", "--json", "--offline"], cwd=top))[
        "dependencies"
    ]
    assert (listed["alpha"]["version"], listed["zeta"]["version"]) == ("2.0.0", "1.0.0")


def test_the_commands(cli, repo, branch):
    base = branch(None, "seq 3 >text; touch 'odd\nname'", name="base")
    branch(base, "echo 1 >'odd\nname'; sed -i s/1/one/ text", name="left")
    branch(base, "rm 'odd\nname'; sed -i s/3/three/ text", name="right")
    failed = cli("merge", "left", "right", status=4)
    assert "conflict: odd\\nname (changed and deleted)" in failed.stderr and not failed.stdout
    failure = cli.json("rebase", "left", "--onto", "right", "--dry-run", status=4)
    assert failure["conflicts"] == [{"path": "odd\nname", "kind": "changed and deleted"}]
    assert "update  text" in cli("merge", "left", "right", "--prefer", "ours", "--dry-run").stdout
    merged = cli("merge", "left", "right", "--prefer", "theirs", "--name", "left").stdout.strip()
    assert repo.show("left").id == merged and repo.cat("left", "text") == b"one\n2\nthree\n"
    drawn = cli("tree").stdout
    assert f"(merges {repo.show('right').id[:12]})" in drawn and f"merged into {merged[:12]}" in drawn
    assert cli.json("rebase", "right", "--onto", "left", "--from", "base")["ancestor"] == base.id
