"""Importing from a real registry, through a front that spoils its answers."""

import json
import threading

import pytest

import vhs
from testbed.registry import Answer
from tests.support.archives import (
    MIB,
    OciLayout,
    digest,
    files_of,
    folder,
    hard_link,
    member,
    run,
    symlink,
    tar_of,
    tar_of_files,
)
from tests.support.needs import need_program, need_root
from tests.support.registries import ARCHITECTURE, config_with, layout_of, push
from tests.support.trees import assert_same_tree, noise, write_tree
from vhs.archive.registry import transport
from vhs.arguments.images import Reference, image_address

LAYERS = [
    tar_of(
        folder("."),
        folder("etc"),
        member("etc/gone", b"1"),
        member("large", noise(MIB)),
        hard_link("link", "large"),
    ),
    tar_of(
        folder("etc"),
        member("etc/.wh.gone"),
        member("etc/new", noise(MIB, 1), uid=5),
        symlink("s", "etc"),
        folder("."),
    ),
]
RUNS = {"Env": ["PATH=/bin", "OLD=1", "KEPT=a=b"], "Entrypoint": ["/bin/app"], "Cmd": None}


@pytest.fixture
def image(registry, tmp_path):
    push(
        layout_of(tmp_path / "layout", *LAYERS, runs=RUNS),
        f"docker://{registry.direct}/team/app:1",
    )
    return f"docker://{registry.host}/team/app:1"


def is_layer(asked, answer):
    return asked.method == "GET" and "/blobs/" in asked.path and len(answer.body) > 5000


def blobs_asked(registry):
    return [asked for asked in registry.front.requests if "/blobs/" in asked.path]


def test_what_skopeo_pushed_equals_umoci_unpack_and_keeps_its_config(cli, repo, image, tmp_path):
    need_root()
    need_program("umoci")
    cli("import", image, "--plain-http", "--name", "app")
    run("umoci", "unpack", "--image", f"{tmp_path}/layout:only", tmp_path / "bundle")
    repo.restore("app", tmp_path / "restored")
    assert_same_tree(tmp_path / "bundle/rootfs", tmp_path / "restored")
    config = repo.show("app").config
    assert config["env"] == {"PATH": "/bin", "OLD": "1", "KEPT": "a=b"} and config["image"]["config"] == RUNS
    local = repo.import_(f"oci:{tmp_path}/layout:only").config
    assert (
        local["image"]["digest"]
        == json.loads((tmp_path / "layout/index.json").read_text())["manifests"][0]["digest"]
    )
    assert local["image"] | {"source": ""} == config["image"] | {"source": ""}


def test_a_new_image_replaces_the_old_one_s_variables_and_keeps_the_user_s(repo, tmp_path):
    repo.import_(layout_of(tmp_path / "one", *LAYERS, runs=RUNS), name="app", env={"KEPT": "mine"})
    newer = layout_of(tmp_path / "two", *LAYERS, runs={"Env": ["PATH=/new", "KEPT=x", "odd", 3]})
    config = repo.import_(newer, name="app").config
    assert config["env"] == {"PATH": "/new", "KEPT": "mine"} and "Entrypoint" not in config["image"]["config"]
    huge = layout_of(tmp_path / "three", *LAYERS, runs={"Labels": {"a": "x" * MIB}})
    assert [*repo.import_(huge).config["image"]] == ["digest"]


def test_the_same_digest_downloads_no_layer_again(repo, registry, image, tmp_path):
    first = repo.import_(image, plain_http=True, name="one")
    repo.edit(name="one", remove="large")
    repo.gc(thorough=True)
    registry.front.requests.clear()
    by_digest = f"{image}@{first.config['image']['digest']}"
    with vhs.Repository.open(repo.location, cache_dir=tmp_path / "other-host") as other:
        again = other.import_(by_digest, plain_http=True, name="two")
    assert len(blobs_asked(registry)) == 1 and (again.bytes_read, again.bytes_stored) == (0, 0)
    assert not repo.diff(first, again) and again.config == first.config
    repo.export(first, tmp_path / "claims.vhs")
    repo.name_delete("one", "two")
    repo.gc(grace="0s")
    repo.import_(tmp_path / "claims.vhs")  # A bundle only claims to be that image.
    assert repo.import_(image, plain_http=True).bytes_read > 2 * MIB


def test_layers_come_side_by_side(repo, registry, image):
    both = threading.Barrier(2, timeout=30)
    registry.front.spoil = lambda asked, answer: is_layer(asked, answer) and both.wait() and None
    assert files_of(repo, repo.import_(image, plain_http=True))["link"] == noise(MIB) and not both.broken


def test_the_host_s_platform_is_the_default(repo, registry, tmp_path, caplog):
    layout, images = OciLayout(), []
    for architecture in ("mips", ARCHITECTURE):
        listed = layout.image(tar_of_files({"for": architecture.encode()}), architecture=architecture)
        images.append(listed | {"platform": {"os": "linux", "architecture": architecture}})
    top = write_tree(tmp_path / "layout", layout.tag("only", layout.index(*images)).files())
    image = push(top, f"docker://{registry.direct}/app")
    own = repo.import_(image, plain_http=True)
    assert repo.cat(own, "for") == ARCHITECTURE.encode()
    assert own.config["image"]["index_digest"] != own.config["image"]["digest"]
    other = repo.import_(image, plain_http=True, platform="linux/mips").config["image"]["digest"]
    assert repo.cat(repo.import_(f"{image}@{other}", plain_http=True), "for") == b"mips"
    assert "is for linux/mips, and this host is" in caplog.text
    for address in (image, f"{image}@{other}"):
        with pytest.raises(vhs.NotFoundError, match=r"no image for linux/s390x; it has .*linux/mips"):
            repo.import_(address, plain_http=True, platform="linux/s390x")


@pytest.mark.parametrize("knows_ranges", [True, False])
@pytest.mark.parametrize("stalls", [True, False])
def test_a_download_that_breaks_off_is_resumed(repo, registry, image, monkeypatch, stalls, knows_ranges):
    monkeypatch.setattr(transport, "STALL_SECONDS", 1 if stalls else 60)
    whole = {}

    def spoil(asked, answer):
        if is_layer(asked, answer) and asked.path not in whole:
            whole[asked.path] = answer
            return Answer(200, answer.headers, answer.body, stop_at=300_000, stalls=stalls)
        return None if knows_ranges else whole.get(asked.path)

    registry.front.spoil = spoil
    assert files_of(repo, repo.import_(image, plain_http=True))["etc/new"] == noise(MIB, 1)
    assert [asked.headers.get("Range") for asked in blobs_asked(registry)].count("bytes=300000-") == 2


def flipped(answer, at):
    return Answer(200, answer.headers, answer.body[:at] + b"!" + answer.body[at + 1 :])


FAULTS = {
    "layer": (lambda answer: flipped(answer, 20), vhs.SourceError, r"has the digest sha256:\w+ instead of"),
    "length": (lambda answer: Answer(200, body=answer.body + b"x"), vhs.SourceError, "is not its 1,0"),
    "cut": (
        lambda answer: Answer(200, body=answer.body, stop_at=0),
        vhs.StoreUnavailableError,
        "stopped at 0 .* was cut",
    ),
    "stalled": (
        lambda answer: Answer(200, body=answer.body, stop_at=0, stalls=True),
        vhs.StoreUnavailableError,
        "stopped at 0 .* stalled",
    ),
    "missing": (lambda _: Answer(404), vhs.NotFoundError, "lacks sha256:"),
    "429": (lambda _: Answer(429), vhs.StoreUnavailableError, r"limits the rate of requests \(429\)"),
    "long 429": (lambda _: Answer(429, {"Retry-After": "3600"}), vhs.StoreUnavailableError, "in 3,600 s"),
    "503": (lambda _: Answer(503), vhs.StoreUnavailableError, "keeps failing"),
    "401": (lambda _: Answer(401), vhs.AccessDeniedError, r"asks for credentials .* \(401\)"),
    "file": (lambda _: Answer(307, {"Location": "file:///etc/passwd"}), vhs.SourceError, "not an HTTP URL"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_has_its_message_and_commits_nothing(repo, registry, image, monkeypatch, fault):
    monkeypatch.setattr(transport, "STALL_SECONDS", 1 if fault == "stalled" else 60)
    spoiled, error, message = FAULTS[fault]
    registry.front.spoil = lambda asked, answer: is_layer(asked, answer) and spoiled(answer)
    with pytest.raises(error, match=message):
        repo.import_(image, plain_http=True, name="app")
    assert not repo.list() and not repo.name_list()


def test_wrong_documents_and_names(repo, registry, image):
    for part in ("/manifests/", digest(config_with(LAYERS, RUNS))):
        registry.front.spoil = lambda asked, answer, part=part: part in asked.path and flipped(answer, 30)
        with pytest.raises(vhs.SourceError, match="has the digest"):
            repo.import_(image, plain_http=True)
    registry.front.spoil = lambda asked, _: Answer(302, {"Location": asked.path})
    with pytest.raises(vhs.SourceError, match="redirected a request over 10 times"):
        repo.import_(image, plain_http=True)
    direct = image.replace(registry.host, registry.direct)
    with pytest.raises(vhs.NotFoundError, match="has no tag 12 in team/app"):
        repo.import_(f"{direct}2", plain_http=True)
    with pytest.raises(vhs.SourceError, match="--max-size"):
        repo.import_(direct, plain_http=True, max_size="1500K")
    with pytest.raises(
        vhs.UsageError, match="does not speak HTTPS; to use it unencrypted, give --plain-http"
    ):
        repo.import_(direct)
    assert not repo.list()


def test_a_passing_429_is_waited_out_and_a_stall_can_be_cancelled(repo, registry, image):
    refusals, cancel = [Answer(429), Answer(500)], threading.Event()

    def spoil(asked, answer):
        if is_layer(asked, answer):
            cancel.set()
            return Answer(200, body=answer.body, stop_at=10, stalls=True)
        return refusals.pop() if refusals else None

    registry.front.spoil = spoil
    with pytest.raises(vhs.CancelledError):
        repo.import_(image, plain_http=True, cancel=cancel)
    assert not refusals


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (" DOCKER://Example.test:5000/a/b/\n", Reference("example.test:5000", "a/b")),
        ("docker://localhost/a:V1.0", Reference("localhost", "a", "V1.0")),
        ("docker://[::1]:5000/a", Reference("[::1]:5000", "a")),
        ("docker://python:3.12", Reference("docker.io", "library/python", "3.12")),
        (f"docker://team/app@{digest(b'')}", Reference("docker.io", "team/app", digest=digest(b""))),
        ("docker://example.test/App", "lower-case"),
        ("docker://https://example.test/a", "--plain-http"),
        ("docker://kim:hunter2@example.test/a", "has no password"),
        ("docker://example.test/a@sha256:abc", "all 64"),
        ("docker://example.test/a:", "its tag"),
        ("docker://example.test:99999/a", "port"),
        ("docker://localhost:5000", "only a host"),
        ("docker://example.test/" + "a-" * 100_000, "an image is"),
        ("oci:", "is not oci:PATH"),
        ("oci:folder:_tag", "is not oci:PATH"),
        ("oci://localhost:5000/a", "a registry is at docker://"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_addresses_as_people_type_them(text, wanted):
    if isinstance(wanted, Reference):
        assert image_address(text) == wanted
        return
    with pytest.raises(vhs.UsageError, match=wanted) as refusal:
        image_address(text)
    assert "hunter2" not in str(refusal.value)
