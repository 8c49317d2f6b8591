"""A snapshot's config: how it is changed, carried and kept out of sight."""

import json
import pickle

import pytest

import vhs
from tests.support.archives import tar_of_files
from tests.support.mounts import Mounts
from tests.support.needs import need_root
from tests.support.snooping import visible
from tests.support.trees import write_tree
from vhs.format.snapshots import MAX_CONFIG

SECRET = "marker-of-a-token"
CONFIG = {"env": {"TOKEN": SECRET, "ODD": "a=b\n\udcff é"}, "ports": [80, None], "limits": {"cpu": 1.5}}


@pytest.fixture
def base(repo, source):
    return repo.pack(write_tree(source, {"file": "one"}), name="base", config=CONFIG)


def test_saves_inherit_it_and_change_it_as_a_merge_patch(repo, base, source, tmp_path):
    assert repo.pack(source, name="base").config == CONFIG and repo.pack(source).config == {}
    (archive := tmp_path / "a.tar").write_bytes(tar_of_files({"a": b"1"}))
    patch = {"ports": {"a": {"b": None}}, "limits": {"cpu": None, "memory": 2}, "env": {"NEW": "0"}}
    changed = repo.import_(archive, name="base", config=patch, env={"NEW": "1"}, unset_env=["ODD", "MISSING"])
    assert changed.config == {
        "env": {"TOKEN": SECRET, "NEW": "1"},
        "ports": {"a": {}},
        "limits": {"memory": 2},
    }
    assert repo.edit(name="base", config={"env": None, "ports": None}).config == {"limits": {"memory": 2}}
    assert repo.show(repo.name_set("adopted", base, adopt=True).id).config == CONFIG


def test_a_mount_s_save_inherits_it(repo, base, tmp_path):
    need_root()
    with Mounts(repo, tmp_path) as mounts:
        mounts.watch(repo.mount("base", top := tmp_path / "mount", writable=True).pid)
        assert repo.pack(write_tree(top, {"new": ""}), env={"A": "1"}).config["env"] == CONFIG["env"] | {
            "A": "1"
        }
        repo.unmount(top, save=True)
    assert repo.show("base").config == CONFIG and repo.cat("base", "new") == b""


def test_a_fork_with_overrides_has_a_child_that_goes_with_it(repo, base):
    stored = repo.du().bytes_stored
    repo.name_set("base", tags={"team": "a"}, keep_last=3)
    assert repo.fork("base", "plain", env={"TOKEN": SECRET})[0].id == base.id
    forks = repo.fork(
        "base", "one", "two", "plain", env={"N": "1"}, unset_env="TOKEN", exist_ok=True, expires="1d"
    )
    assert [(fork.created, fork.tags, fork.keep_last) for fork in forks] == [
        (created, {"team": "a"}, 3) for created in (True, True, False)
    ]
    child = repo.show("one")
    assert (child.parent, child.name, sorted(child.config["env"])) == (base.id, "one", ["N", "ODD"])
    assert not repo.diff(base, child) and repo.du().bytes_stored == stored and forks[0].expires_ns
    with pytest.raises(vhs.ConflictError, match="the name one exists") as refusal:
        repo.fork("base", "one", "three", env={"N": "2"})
    assert refusal.value.done == ("three",)
    repo.name_delete("one", "two", "three")
    assert [each.id for each in repo.list()] == [base.id]


def test_merges_go_by_key_and_never_conflict(repo, base, caplog):
    ours = repo.edit(base, env={"N": "1", "OURS": "x"}, unset_env="ODD")
    theirs = repo.edit(base, env={"N": "2"}, config={"limits": {"memory": 2}, "ports": None})
    wanted = {"env": {"TOKEN": SECRET, "N": "1", "OURS": "x"}, "limits": {"cpu": 1.5, "memory": 2}}
    assert repo.merge(ours, theirs).config == repo.rebase(ours, onto=theirs).config == wanted
    assert "both sides changed env.N in the config" in caplog.text
    assert repo.merge(ours, theirs, prefer="theirs").config["env"]["N"] == "2"
    old = repo.edit(config={"flag": 1, "db": {"port": 1}})
    sides = repo.edit(old, config={"db": None}), repo.edit(old, config={"flag": True, "db": {"port": 2}})
    assert json.dumps(repo.merge(*sides).config) == '{"flag": true}'


@pytest.mark.parametrize("key", [False, b"k" * 32], ids=["plain", "encrypted"])
def test_copies_and_bundles_carry_it_with_both_parents(repo, base, tmp_path, key):
    sides = [repo.edit(base, mkdir=name) for name in "ab"]
    merged = repo.merge(*sides)
    repo.export(merged, bundle := tmp_path / "merged.vhs")
    with vhs.Repository.open(tmp_path / "other", create=True, key=key) as other:
        *parents, copied = (item.id for item in repo.copy(*sides, merged, to=other))
        assert [other.show(copied).parent, other.show(copied).second_parent] == parents
        assert other.show(copied).config == CONFIG
    with vhs.Repository.open(tmp_path / "third", create=True, key=key) as third:
        changed = third.import_(bundle, name="work", env={"A": "1"})
        assert third.show("work").config["env"]["A"] == "1" and third.show(changed.parent).config == CONFIG
    assert bool(visible([SECRET], tmp_path / "other", tmp_path / "third")) != bool(key)


def test_only_show_prints_it(cli, repo, base, source):
    assert cli.json("show", "base")["config"] == CONFIG
    for words in (
        ["list"],
        ["tree"],
        ["name", "list"],
        ["pack", source, "--name", "base"],
        ["fork", "base", "f"],
    ):
        assert SECRET not in repr(cli(*words, "--json"))
    assert (
        "config" not in cli.json("list")["items"][0] and SECRET not in repr(base) + cli("show", "base").stdout
    )
    assert pickle.loads(pickle.dumps(base)).config == CONFIG


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_editors_save_it(cli, repo, base, tmp_path, encoding):
    (file := tmp_path / "config.json").write_bytes(
        '{\r\n\t"name": "é",\r\n\t"ports": null\r\n}\r\n'.encode(encoding)
    )
    cli(
        "fork",
        "base",
        "fork",
        "--config",
        "~/config.json",
        "--env",
        "A=b=c",
        "--unset-env",
        "ODD",
        env={"HOME": str(file.parent)},
    )
    assert repo.show("fork").config == {
        "name": "é",
        "limits": {"cpu": 1.5},
        "env": {"TOKEN": SECRET, "A": "b=c"},
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("[1]", "must be a JSON object"),
        (f'{{"a": "{SECRET}",}}', "is not JSON: Expecting property name enclosed in double quotes (line 1"),
        ('{"a": 1, "a": 2}', "'a' is given twice"),
        ('{"a": NaN}', "NaN is not JSON"),
        ('{"a": 1e999}', "only finite numbers"),
        (f'{{"env": ["A={SECRET}"]}}', "'env' in a config must be an object"),
        ('{"env": {"PORT": 80}}', "the variable 'PORT' must be text"),
        (f'{{"env": {{"A={SECRET}": ""}}}}', "'A=' is not the name of a variable"),
        ('{"a":' * 70 + "1" + "}" * 70, "nested 64 deep"),
        ('{"a":' * 100_000, "nested too deeply"),
        (json.dumps({"a": "x" * MAX_CONFIG}), "up to 1,048,576 bytes"),
        (" " * 5 * MAX_CONFIG, "is too large"),
    ],
    ids=lambda text: text[:30],
)
def test_a_wrong_file_is_refused_without_its_values(cli, source, tmp_path, text, message):
    with (write_tree(tmp_path, {"config": text}) / "config").open() as file:
        said = cli("pack", source, "--config", "-", stdin=file, status=2).stderr
    assert message in said and SECRET not in said and not (tmp_path / "repo").exists()


def test_other_refusals(cli, repo, base, source):
    assert "both set and unset" in cli("edit", "base", "--env", "A=1", "--unset-env", "A", status=2).stderr
    assert "no such file" in cli("edit", "base", "--config", "missing.json", status=3).stderr
    for words in (
        ["--env", SECRET],
        ["--config", f'{{"a": "{SECRET}"}}'],
        ["--env", "A=1", f"TOKEN={SECRET}"],
    ):
        assert SECRET not in cli("fork", "base", "new", *words, status=2).stderr
    half = "x" * (MAX_CONFIG // 2)
    repo.edit(name="base", env={"A": half})
    with pytest.raises(vhs.UsageError, match="up to 1,048,576 bytes"):
        repo.pack(source, name="base", env={"B": half})
    for wrong in ({1: 2}, {"a": b"bytes"}, "text"):
        with pytest.raises(vhs.UsageError):
            repo.pack(source, config=wrong)
    assert len(repo.list()) == 2
