"""Snapshots as images, held to umoci, skopeo and runc."""

import json
import os
import shutil
import subprocess

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

import vhs
from testbed.registry import Answer
from tests.support.archives import MIB, awkward_tree, run, tar_of_files
from tests.support.needs import need_program, need_root
from tests.support.random_edits import EDITS, Editor
from tests.support.registries import busybox_layer, layout_of, push
from tests.support.trees import assert_same_tree, noise, write_tree


def assert_unpacks_equal(repo, ref, image, folder):
    need_root()
    need_program("umoci")
    for name in ("bundle", "restored"):
        shutil.rmtree(folder / name, ignore_errors=True)
    run("umoci", "unpack", "--image", image, folder / "bundle")
    repo.restore(ref, folder / "restored")
    assert_same_tree(folder / "restored", folder / "bundle/rootfs")


@pytest.fixture
def base(repo, registry, tmp_path):
    layers = [busybox_layer(), tar_of_files({"data/large": noise(MIB), "data/gone": b"1"})]
    runs = {
        "Env": ["PATH=/bin", "WHO=image"],
        "Entrypoint": ["sh", "-c", "echo $WHO $MORE; busybox ls /data"],
    }
    layout = layout_of(tmp_path / "layout", *layers, runs=runs, history=[{}, {"empty_layer": True}, {}])
    push(layout, f"docker://{registry.direct}/base")
    return repo.import_(f"docker://{registry.host}/base", plain_http=True, name="base")


@pytest.fixture
def sibling(repo, base):
    repo.fork(base, "sibling", env={"WHO": "sibling", "MORE": "a b"})
    with repo.edit(name="sibling") as edit:
        edit.write("data/new", noise(100_000, 1))
        edit.remove("data/gone")
    return edit.saved


def test_a_sibling_costs_its_edit_unpacks_equal_and_runs(cli, repo, registry, base, sibling, tmp_path):
    need_program("runc")
    image = f"docker://{registry.host}/team/agent:7"
    registry.front.requests.clear()
    done = cli.json("export", "sibling", image, "--base", "base", "--plain-http")
    assert done["bytes_written"] == registry.front.bytes_sent() < 104_000
    assert not [asked for asked in registry.front.requests if asked.method == "GET"]
    assert repo.export(sibling, image, base=base, plain_http=True).bytes_written < 1000

    run("skopeo", "--insecure-policy", "copy", "--src-tls-verify=false", image, f"oci:{tmp_path}/pulled:7")
    assert_unpacks_equal(repo, sibling, f"{tmp_path}/pulled:7", tmp_path)
    back = repo.import_(image, plain_http=True).config["image"]
    assert back["layers"][:-1] == base.config["image"]["layers"] and back["digest"] == done["digest"]
    assert len(back["history"]) == 4
    spec = json.loads((file := tmp_path / "bundle/config.json").read_text())
    spec["process"]["terminal"] = False
    file.write_text(json.dumps(spec))
    command = ["runc", "--root", tmp_path / "runc", "run", "--bundle", file.parent, f"vhs-test-{os.getpid()}"]
    assert (
        subprocess.check_output(command, text=True, stdin=subprocess.DEVNULL) == "sibling a b\nlarge\nnew\n"
    )


def test_every_target_gets_the_same_digest(repo, registry, base, sibling, tmp_path):
    targets = [
        f"docker://{registry.host}/base:2",
        f"oci:{tmp_path}/out:a",
        f"oci-archive:{tmp_path}/out.tar:a",
    ]
    digests = {repo.export(sibling, target, base=base, plain_http=True).digest for target in targets}
    with vhs.Repository.open(tmp_path / "other", create=True, key=b"k" * 32, threads=1) as other:
        repo.copy("base", "sibling", to=other)
        digests.add(other.export("sibling", f"oci:{tmp_path}/out:b", base="base", plain_http=True).digest)
    assert len(digests) == 1
    run("skopeo", "--insecure-policy", "copy", targets[2], f"oci:{tmp_path}/from-tar:a")
    for image in ("out:a", "out:b", "from-tar:a"):
        assert_unpacks_equal(repo, sibling, f"{tmp_path}/{image}", tmp_path)


@pytest.mark.parametrize("kind", ["folder", "tar"])
def test_a_base_s_layers_come_from_its_layout_or_are_made_anew(repo, tmp_path, caplog, kind):
    layout = layout_of(tmp_path / "layout", tar_of_files({"a": b"1"}), tar_of_files({"b": b"2"}))
    if kind == "tar":
        run("tar", "-cf", layout := tmp_path / "layout.tar", "-C", tmp_path / "layout", ".")
    child = repo.edit(base := repo.import_(layout), remove="a")

    def layers_at(name):
        repo.export(child, f"oci:{tmp_path}/{name}", base=base)
        back = repo.import_(f"oci:{tmp_path}/{name}:latest")
        assert not repo.diff(child, back)
        return back.config["image"]["layers"]

    assert layers_at("first")[:2] == base.config["image"]["layers"]
    layout.rename(tmp_path / "elsewhere")
    assert len(layers_at("first")) == 3 and "cannot be fetched" not in caplog.text
    assert len(layers_at("second")) == 2 and "gives another digest" in caplog.text


def test_a_source_that_may_come_back_never_changes_the_digest(repo, registry, base, tmp_path):
    with pytest.raises(vhs.UsageError, match="give --plain-http"):
        repo.export(base, f"oci:{tmp_path}/out")
    registry.front.spoil = lambda *_: Answer(429)
    with pytest.raises(vhs.StoreUnavailableError, match=r"cannot be fetched now: .*429"):
        repo.export(base, f"oci:{tmp_path}/out", plain_http=True)
    assert repo.export(repo.edit(base, config={"image": {"source": None}}), f"oci:{tmp_path}/out").digest


def test_a_snapshot_of_no_image_runs_as_its_base_does_but_for_its_own_config(repo, source, tmp_path, caplog):
    runs = {"Env": ["PATH=/bin"], "WorkingDir": "/app", "Cmd": ["old"]}
    base = repo.import_(
        layout_of(tmp_path / "layout", tar_of_files({"a": b"1"}), runs=runs, architecture="mips")
    )
    own = repo.pack(source, config={"image": {"config": {"Cmd": ["new"]}}}, env={"A": "1"})
    for ref, tag in ((repo.edit(own, env={"A": "other"}), ":other"), (own, "")):
        repo.export(ref, f"oci:{tmp_path}/out{tag}", base=base)
    image = repo.import_(f"oci:{tmp_path}/out").config["image"]
    assert (image["architecture"], image["config"]) == (
        "mips",
        runs | {"Env": ["A=1", "PATH=/bin"], "Cmd": ["new"]},
    )
    assert repo.import_(tmp_path / "out") and "with several configs" in caplog.text
    with pytest.raises(vhs.UsageError, match=r"config\.Cmd in the config must be a list of strings"):
        repo.export(repo.edit(own, config={"image": {"config": {"Cmd": "ls -l"}}}), f"oci:{tmp_path}/out")


def test_a_purged_image_does_not_get_its_old_layers_back(repo, base, tmp_path):
    repo.purge("data/large")
    assert repo.export("base", f"oci:{tmp_path}/out").digest
    assert [entry.path for entry in repo.ls(repo.import_(tmp_path / "out"), "data")] == ["data/gone"]


def test_a_base_that_was_packed_is_sent_once(repo, registry, source, tmp_path):
    need_root()
    awkward_tree(source)
    for name in ("user.empty", "user.a=b%3D"):  # Go's tar has no way to spell these.
        os.removexattr(source / "z", name)
    os.utime(source / "late")
    base, image = repo.pack(source), f"docker://{registry.host}/app"
    repo.export(base, image, plain_http=True)
    shutil.rmtree(source / "a/b")
    (source / ("n" * 255)).unlink()
    (source / "a/z").rename(source / "a/zz")
    child = repo.pack(write_tree(source, {"a/b": "now a file"}))
    assert repo.export(child, f"{image}:child", base=base, plain_http=True).bytes_written < 5000
    assert not repo.diff(child, repo.import_(f"{image}:child", plain_http=True))
    repo.export(child, f"oci:{tmp_path}/out", base=base)
    assert_unpacks_equal(repo, child, f"{tmp_path}/out", tmp_path)


@seed(1)
@settings(max_examples=15, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    *[
        st.lists(
            EDITS.filter(lambda edit: edit[0] not in ("scatter", "truncate", "write")),
            min_size=3,
            max_size=12,
        )
    ]
    * 2
)
def test_any_changes_make_a_layer_that_umoci_applies(repo, tmp_path_factory, first, second):
    top, outside = tmp_path_factory.mktemp("tree"), tmp_path_factory.mktemp("outside")
    base, child = (Editor(top, outside).apply(edits) or repo.pack(top) for edits in (first, second))
    repo.export(child, f"oci:{(folder := tmp_path_factory.mktemp('image'))}/out", base=base)
    assert_unpacks_equal(repo, child, f"{folder}/out", folder)
    assert not repo.diff(child, repo.import_(folder / "out"))


def test_an_upload_that_fails_is_made_again_or_tags_nothing(repo, registry, base, sibling):
    image, faults = f"docker://{registry.host}/app", [Answer(503), Answer(429)]
    registry.front.spoil = lambda asked, _: asked.method == "PUT" and faults and faults.pop()
    assert repo.export(sibling, image, base=base, plain_http=True).digest and not faults
    refusal = Answer(400, body=b'{"errors": [{"code": "DIGEST_INVALID", "message": "marker"}]}')
    registry.front.spoil = lambda asked, _: asked.method == "PUT" and refusal
    with pytest.raises(vhs.TargetError, match="answered 400 DIGEST_INVALID to the upload of sha256:"):
        repo.export(sibling, f"{image}:2", plain_http=True)
    with pytest.raises(vhs.NotFoundError):
        repo.import_(f"{image}:2", plain_http=True)


def test_refusals(cli, repo, source, tmp_path):
    repo.pack(write_tree(source, {"d/.wh.x": ""}), name="odd")
    write_tree(tmp_path, {"full/file": "", "broken/oci-layout": "", "broken/index.json": "[]"})
    (write_tree(tmp_path / "unread", {"oci-layout": ""}) / "index.json").symlink_to("index.json")
    for words, status, message in (
        ([f"oci:{tmp_path}/new"], 1, "an image cannot hold d/.wh.x"),
        ([f"oci:{tmp_path}/full"], 1, "neither empty nor an OCI layout"),
        ([f"oci:{tmp_path}/broken"], 1, "is not an index of images"),
        ([f"oci:{tmp_path}/unread"], 1, "Too many levels of symbolic links"),
        ([f"oci:{tmp_path}/full/file"], 1, "Not a directory"),
        ([f"oci:{tmp_path}/new", "--format", "tar"], 2, "not for an image"),
        ([f"docker://localhost/a@sha256:{'0' * 64}"], 2, "give it a tag"),
        ([tmp_path / "a.tar", "--plain-http"], 2, "is for an image"),
    ):
        assert message in cli("export", "odd", *words, status=status).stderr
    assert not (tmp_path / "new").exists()
