"""Container images, imported from OCI layouts and from what `docker save` writes."""

import gzip
import json
import os
import shutil

import pytest
import zstandard

import vhs
from tests.support.archives import (
    MIB,
    OciLayout,
    Pipe,
    config_of,
    digest,
    files_of,
    folder,
    hard_link,
    image_of,
    member,
    run,
    symlink,
    tar_of,
    tar_of_files,
)
from tests.support.needs import need_program, need_root
from tests.support.trees import assert_same_tree, noise, write_tree

LOWER = tar_of(member("etc/gone", b"1"), member("etc/kept", b"2"))
UPPER = tar_of(member("etc/.wh.gone"), member("new", b"3"))
MERGED = {"etc": None, "etc/kept": b"2", "new": b"3"}


@pytest.fixture(params=["folder", "tar", "gzip", "stream"])
def packaged(request, tmp_path_factory):
    """A function that turns an image's files into something to import."""

    def package(files):
        place = tmp_path_factory.mktemp("image")
        if request.param == "folder":
            return write_tree(place, files)
        data = tar_of_files(files)
        (place / "a").write_bytes(gzip.compress(data, 1) if request.param == "gzip" else data)
        return Pipe(data) if request.param == "stream" else place / "a"

    return package


def test_an_image_from_umoci_equals_umoci_unpack(repo, tmp_path):
    need_root()
    need_program("umoci", "setfacl")
    image, root = f"{tmp_path}/oci:v1", tmp_path / "bundle/rootfs"
    run("umoci", "init", "--layout", tmp_path / "oci")
    run("umoci", "new", "--image", image)
    run("umoci", "unpack", "--image", image, tmp_path / "bundle")

    def commit():
        run("umoci", "repack", "--refresh-bundle", "--image", image, tmp_path / "bundle")

    names = ["usr/bin/tool", "usr/lib/" + "n" * 200, "etc/a", "etc/b", "var/cache/x/y", "opt/app/old", "swap"]
    write_tree(root, {name: noise(400_000, name) for name in names})
    os.link(root / "usr/bin/tool", root / "usr/bin/alias")
    os.link(root / "etc/a", root / "etc/z")
    os.symlink("usr/bin", root / "bin")
    os.mkfifo(root / "fifo")
    os.mknod(root / "null", 0o20666, os.makedev(1, 3))
    os.chown(root / "usr/bin/tool", 5, 6)
    os.chmod(root / "usr/bin/tool", 0o4755)
    os.setxattr(root / "etc", "user.old", b"1")
    run("setfacl", "-m", "u:1234:r", root / "etc/b")
    commit()
    shutil.rmtree(root / "var/cache")
    for name in ("swap", "etc/a"):
        os.unlink(root / name)
    write_tree(root, {"swap/now-a-directory": "1", "var/cache": "now a file", "etc/b": "changed"})
    os.removexattr(root / "etc", "user.old")
    commit()
    write_tree(root, {"etc/a": "back"})
    os.chmod(root / "usr", 0o711)
    commit()
    run(
        "umoci",
        "insert",
        "--opaque",
        "--image",
        image,
        write_tree(tmp_path / "app", {"new": "2"}),
        "/opt/app",
    )

    run("umoci", "unpack", "--image", image, tmp_path / "expected")
    assert os.listdir(tmp_path / "expected/rootfs/opt/app") == ["new"]
    archive = run("tar", "-c", "-C", tmp_path / "oci", ".")
    for number, given in enumerate((tmp_path / "oci", Pipe(archive))):
        repo.restore(repo.import_(given), tmp_path / f"out{number}")
        assert_same_tree(tmp_path / "expected/rootfs", tmp_path / f"out{number}")


LAYERS = {
    "opaque marker after the new files": (
        [member("d/old"), member("d/sub/old"), member("other")],
        [folder("d"), member("d/new"), member("d/sub/new"), member("d/.wh..wh..opq")],
        {"d": None, "d/new": b"", "d/sub": None, "d/sub/new": b"", "other": b""},
    ),
    "whiteout after the new file": ([member("f", b"1")], [member("f", b"2"), member(".wh.f")], {"f": b"2"}),
    "whiteout of nothing": ([member("f")], [member("no/.wh.x"), member("f/.wh.x")], {"f": b""}),
    "opaque top": ([member("a/b")], [member("c"), member(".wh..wh..opq")], {"c": b""}),
    "a link outlives its first name": (
        [member("a", b"data"), hard_link("b", "a")],
        [member("a", b"other")],
        {"a": b"other", "b": b"data"},
    ),
    "a link to a lower layer": ([member("a", b"1")], [hard_link("b", "a")], {"a": b"1", "b": b"1"}),
    "through a lower symlink": (
        [member("usr/lib/old", b"1"), symlink("lib", "/../usr/lib")],
        [member("lib/new", b"2"), member("lib/.wh.old")],
        {"lib": "/../usr/lib", "usr": None, "usr/lib": None, "usr/lib/new": b"2"},
    ),
    "an opaque directory over a symlink": (
        [member("usr/kept", b"1"), symlink("lib", "usr")],
        [folder("lib"), member("lib/.wh..wh..opq")],
        {"lib": None, "usr": None, "usr/kept": b"1"},
    ),
    "an opaque directory over a symlink that has another path": (
        [member("d/kept", b"1"), symlink("d/link", "."), symlink("alias", "d")],
        [folder("alias/link"), member("alias/link/.wh..wh..opq")],
        {"alias": "d", "d": None, "d/kept": b"1", "d/link": None},
    ),
    "a directory over one of a symlink's hard links": (
        [member("d/kept", b"1"), symlink("a", "d"), hard_link("b", "a")],
        [folder("b"), member("b/.wh.kept"), member("a/new")],
        {"a": "d", "b": None, "d": None, "d/kept": b"1", "d/new": b""},
    ),
    "a symlink replaced through itself": (
        [symlink("a", ".")],
        [member("a/x"), folder("a/a"), member("a/y")],
        {"a": None, "a/y": b"", "x": b""},
    ),
    "a symlink stops at the top": ([symlink("up", "../..")], [member("up/x")], {"up": "../..", "x": b""}),
    "absolute paths count from the top": ([], [member("/nix/x", b"1")], {"nix": None, "nix/x": b"1"}),
}


@pytest.mark.parametrize("case", LAYERS)
def test_layers(repo, packaged, case):
    lower, upper, expected = LAYERS[case]
    assert files_of(repo, repo.import_(packaged(image_of(tar_of(*lower), tar_of(*upper))))) == expected


USR_LIB = [member("usr/lib/old", b"1"), member("usr/lib/sub/old", b"2")]
LIB = symlink("lib", "usr/lib")
THROUGH_SYMLINKS = {
    "a member": (USR_LIB, [LIB, member("lib/new", b"3"), member("lib/old", b"4"), folder("lib/a/b")]),
    "a chain": (USR_LIB, [LIB, symlink("usr/lib64", "../lib"), member("usr/lib64/sub/new", b"3")]),
    "an absolute one": (USR_LIB, [symlink("d/lib", "/usr/lib"), member("d/lib/new", b"3")]),
    "dangling": ([symlink("a", "/run/a")], [symlink("b", "../c"), member("a/x", b"1"), member("b/d/y")]),
    "dots after nothing": (USR_LIB, [symlink("a", "no/../usr/lib/old/../sub"), member("a/new", b"3")]),
    "one that leads elsewhere later": (
        [symlink("a", "m/.."), folder("d/e")],
        [member("a/x"), symlink("a/m", "d/e"), member("a/y")],
    ),
    "one that replaces another": ([*USR_LIB, symlink("lib", "usr")], [member("lib/a"), LIB, member("lib/b")]),
    "hard links": (USR_LIB, [LIB, hard_link("a", "lib/old"), hard_link("lib/b", "lib/sub/old")]),
    "a hard link to one": (USR_LIB, [LIB, hard_link("same", "lib"), member("same/new", b"3")]),
    "a renamed file": ([*USR_LIB, LIB], [hard_link("lib/new", "lib/old"), member("usr/lib/.wh.old")]),
    "a whiteout": (USR_LIB, [LIB, member("lib/.wh.old")]),
    "a whiteout before it": (USR_LIB, [member("lib/.wh.old"), LIB]),
    "a whiteout of the layer's own": (USR_LIB, [LIB, member("usr/lib/sub/new"), member("lib/.wh.sub")]),
    "an opaque marker": (USR_LIB, [LIB, member("lib/sub/new", b"3"), member("lib/.wh..wh..opq")]),
    "a whiteout where a directory was": (
        [*USR_LIB, member("kept/old"), symlink("lib/sub", "../kept")],
        [LIB, member("lib/sub/.wh.old")],
    ),
    "a whiteout where another was": (
        [*USR_LIB, symlink("lib", "usr/lib/sub")],
        [LIB, member("lib/.wh.old")],
    ),
}


@pytest.mark.parametrize("case", THROUGH_SYMLINKS)
def test_symlinks_are_followed_as_umoci_follows_them(repo, tmp_path, case):
    need_root()
    need_program("umoci")
    files = image_of(*(tar_of(*members) for members in THROUGH_SYMLINKS[case]))
    write_tree(tmp_path / "oci", files)
    run("umoci", "--log=error", "raw", "unpack", "--image", f"{tmp_path}/oci:only", tmp_path / "root")

    def shape(saved):
        return files_of(repo, saved), [entry.links for entry in repo.ls(saved, recursive=True)]

    expected = shape(repo.pack(tmp_path / "root"))
    assert shape(repo.import_(tmp_path / "oci")) == expected
    assert shape(repo.import_(Pipe(tar_of_files(files)))) == expected


@pytest.mark.parametrize(
    ("upper", "message"),
    [
        ([member("../x")], "leads outside"),
        ([member("loop/x")], "loop/x lies under loop, which is one of a loop"),
        ([member("f"), symlink("own", "f"), member("own/x")], "own/x lies under f, which is not a directory"),
        ([symlink("own", "n" * 256), member("own/x")], "own/x to a name of over 255 bytes"),
        ([symlink("own", "d"), member("own/x"), symlink("d", "e")], "members under d"),
        ([member("x"), member("x")], "x twice"),
    ],
)
def test_bad_layers(refused, packaged, upper, message):
    lower = tar_of(folder("d"), symlink("loop", "loop"))
    refused(packaged(image_of(lower, tar_of(*upper))), vhs.SourceError, f"in the layer blobs/.*{message}")


def test_hidden_data_is_not_stored(repo, tmp_path):
    lower = tar_of(*(member(name, noise(MIB, name)) for name in ("gone", "dir/a", "opaque/a", "replaced")))
    upper = tar_of(member(".wh.gone"), member(".wh.dir"), member("opaque/.wh..wh..opq"), member("replaced"))
    (tmp_path / "a.tar").write_bytes(tar_of_files(image_of(lower, upper)))
    assert repo.import_(tmp_path / "a.tar").bytes_stored < 10_000


def test_layers_that_are_plain_zstd_or_repeated(repo, packaged):
    for compress in (bytes, zstandard.compress):
        layout = OciLayout()
        layout.tag("v1", layout.image(LOWER, UPPER, LOWER, UPPER, compress=compress))
        assert files_of(repo, repo.import_(packaged(layout.files()))) == MERGED


def test_every_blob_is_checked(refused, packaged):
    layout = OciLayout()
    files = layout.tag("v1", layout.image(LOWER, UPPER, compress=bytes)).files()
    for name, data in layout.blobs.items():
        at = 20 if data.startswith(b"{") else 700
        refused(
            packaged({**files, name: data[:at] + b"X" + data[at + 1 :]}), vhs.SourceError, "digest|corrupt"
        )
        refused(packaged({**files, name: data + bytes(512)}), vhs.SourceError, "bytes instead of")
        refused(packaged({key: files[key] for key in files if key != name}), vhs.SourceError, f"lacks {name}")


def test_diff_ids_are_checked(refused, packaged):
    for config, message in ((config_of([UPPER]), f"instead of {digest(UPPER)}"), (config_of([]), "as many")):
        layout = OciLayout()
        refused(
            packaged(layout.tag("v1", layout.image(LOWER, config=config)).files()), vhs.SourceError, message
        )


@pytest.mark.parametrize(
    "index",
    [
        b"{",
        b"[]",
        b"[" * 100_000,
        b'{"manifests": [1]}',
        b'{"manifests": [{"digest": "sha256:../x"}]}',
        b"{}",
    ],
    ids=range(6),
)
def test_a_malformed_index(refused, packaged, index):
    refused(packaged({**image_of(LOWER), "index.json": index}), vhs.SourceError, "JSON|digest|no image")


def test_a_cut_stream(refused):
    data = tar_of_files(image_of(tar_of(member("large", noise(MIB)))))
    refused(Pipe(data[: len(data) // 2]), vhs.SourceError, "cut short")


def test_a_folder_is_not_left_through_a_symlink(refused, tmp_path):
    top = write_tree(tmp_path / "oci", image_of(LOWER))
    os.rename(top / "blobs", tmp_path / "elsewhere")
    os.symlink(tmp_path / "elsewhere", top / "blobs")
    refused(top, vhs.SourceError, "leads outside")


def test_choosing_among_images_and_platforms(repo, refused, packaged):
    layout = OciLayout()

    def built_for(architecture):
        return layout.image(tar_of(member("is", architecture.encode())), architecture=architecture)

    attestation = {**layout.image(b"{}"), "platform": {"os": "unknown", "architecture": "unknown"}}
    arm = {**built_for("arm64"), "platform": {"os": "linux", "architecture": "arm64", "variant": "v8"}}
    not_pulled = {"digest": digest(b"absent"), "size": 6}
    layout.tag("multi", layout.index(built_for("amd64"), arm, attestation, not_pulled))
    files = layout.tag(
        "docker.io/library/small:latest", small := layout.image(tar_of(member("is", b"small")))
    ).files()

    def chosen(**options):
        return repo.cat(repo.import_(packaged(files), **options), "is")

    assert chosen(image="small") == chosen(image=small["digest"]) == b"small"
    assert chosen(image="multi", platform="linux/amd64") == b"amd64"
    assert chosen(platform="linux/arm64") == b"arm64"
    refused(packaged(files), vhs.UsageError, "--image: docker.io/library/small:latest, multi")
    refused(packaged(files), vhs.UsageError, "--platform: linux/amd64, linux/arm64/v8$", image="multi")
    refused(packaged(files), vhs.NotFoundError, "no image other", image="other")
    refused(packaged(files), vhs.NotFoundError, "no image for linux/arm;", platform="linux/arm")


def built_for(layout, platform):
    """An index's entry for an image whose one file says which it is."""
    fields = dict(zip(("os", "architecture", "variant"), platform.split("/"), strict=False))
    image = layout.image(LOWER, tar_of(member("is", platform.encode())), architecture=fields["architecture"])
    return {**image, "platform": fields}


def drop(layout, descriptor, *parts):
    """Take an image's manifest, config or top layer out of a layout."""
    manifest = json.loads(layout.blobs[path_of(descriptor)])
    blobs = {"manifest": descriptor, "config": manifest["config"], "layer": manifest["layers"][-1]}
    for part in parts:
        del layout.blobs[path_of(blobs[part])]
    return descriptor


def path_of(descriptor):
    return f"blobs/{descriptor['digest'].replace(':', '/')}"


@pytest.mark.parametrize("absent", ["manifest config layer", "config layer", "config", "layer"])
def test_platforms_that_were_not_pulled_are_passed_over(repo, refused, packaged, caplog, absent):
    layout = OciLayout()
    amd64 = drop(layout, built_for(layout, "linux/amd64"), *absent.split())
    index = layout.index(layout.index(amd64, built_for(layout, "linux/arm64")))
    files = layout.tag("app:1", index).tag("app:latest", index).files()
    with caplog.at_level("INFO"):
        assert repo.cat(repo.import_(packaged(files)), "is") == b"linux/arm64"
    assert "chose linux/arm64, as " in caplog.text
    for options in (
        {"platform": "linux/arm64"},
        {"image": "docker.io/library/app"},
        {"image": index["digest"]},
    ):
        assert repo.cat(repo.import_(packaged(files), **options), "is") == b"linux/arm64"
    error = vhs.NotFoundError if "manifest" in absent else vhs.SourceError
    refused(
        packaged(files), error, "linux/amd64.*; pull and save .* has linux/arm64$", platform="linux/amd64"
    )


def test_an_incomplete_image_is_not_mistaken_for_another(repo, refused):
    layout = OciLayout()
    layout.tag("whole", built_for(layout, "linux/amd64"))
    layout.tag("broken", drop(layout, built_for(layout, "linux/arm64"), "config"))
    layout.tag("absent", drop(layout, built_for(layout, "linux/s390x"), "manifest"))
    data = tar_of_files(layout.files())
    assert repo.cat(repo.import_(Pipe(data), image="whole"), "is") == b"linux/amd64"
    refused(Pipe(data), vhs.UsageError, "--image: broken, whole$")
    for options in ({"image": "broken"}, {"platform": "linux/arm64"}):
        refused(Pipe(data), vhs.SourceError, "lacks blobs/.* for linux/arm64; fetch", **options)
    refused(Pipe(data), vhs.NotFoundError, "lacks the data of the image absent", image="absent")


@pytest.mark.parametrize("kind", ["in-toto+json", "dev.cosign.simplesigning.v1+json"])
def test_attestations_and_signatures_are_not_images(repo, kind):
    layout = OciLayout()
    statement = {**layout.blob(b'{"_type": 1}', ""), "mediaType": f"application/vnd.{kind}"}
    manifest = {"config": layout.blob(config_of([b'{"_type": 1}']), "config.v1+json"), "layers": [statement]}
    layout.manifests.append(layout.blob(json.dumps(manifest).encode(), "manifest.v1+json"))
    data = tar_of_files(layout.tag("app", layout.image(LOWER, UPPER)).files())
    assert files_of(repo, repo.import_(Pipe(data))) == MERGED


@pytest.mark.parametrize(
    ("offered", "answers"),
    [
        (
            "amd64 amd64/v3 arm64 arm/v6 arm/v7 386",
            {
                "amd64": ["linux/x86_64", "Linux/AMD64", "x86-64", "linux/amd64/v1", "linux/amd64/"],
                "amd64/v3": ["linux/x86_64/v3"],
                "arm64": ["linux/arm64/v8", "linux/aarch64", "arm64", "arm64/8"],
                "arm/v7": ["linux/arm", "linux/armhf", "linux/armv7l"],
                "arm/v6": ["linux/armel", "linux/arm/6"],
                "386": ["linux/i386"],
                None: ["linux/arm64/v9", "windows/amd64", "linux/arm/v8", ""],
            },
        ),
        (
            "amd64/v2 aarch64 arm64/v9 arm/v6",
            {
                "amd64/v2": ["linux/amd64", "linux/x86_64"],
                "aarch64": ["linux/arm64", "linux/arm64/v8"],
                "arm/v6": ["linux/arm"],
                None: ["linux/amd64/v1", "linux/armhf"],
            },
        ),
    ],
)
def test_spellings_of_a_platform(repo, refused, offered, answers):
    layout = OciLayout()
    index = layout.index(*(built_for(layout, f"linux/{platform}") for platform in offered.split()))
    data = tar_of_files(layout.tag("app", index).files())
    for expected, spellings in answers.items():
        for asked in spellings:
            if expected:
                assert (
                    repo.cat(repo.import_(Pipe(data), platform=asked), "is").decode() == f"linux/{expected}"
                )
            else:
                refused(Pipe(data), vhs.NotFoundError, "has no image for .*; it has linux/", platform=asked)


def docker_save(*layers, paths=None):
    """Build an archive as Docker before 25 does: the index last, and a repeated layer as a symlink."""
    config, members, first = config_of(layers), [], {}
    for number, layer in enumerate(layers):
        path = f"{number:064x}/layer.tar"
        members += (
            folder(path[:64]),
            member(f"{path[:64]}/VERSION", b"1.0"),
            member(f"{path[:64]}/json", b"{}"),
        )
        members.append(symlink(path, f"../{first[layer]}") if layer in first else member(path, layer))
        first.setdefault(layer, path)
    name = f"{digest(config)[7:]}.json"
    paths = paths or [f"{number:064x}/layer.tar" for number in range(len(layers))]
    manifest = json.dumps([{"Config": name, "RepoTags": ["app:1"], "Layers": paths}]).encode()
    return tar_of(*members, member(name, config), member("manifest.json", manifest))


def test_docker_save(repo, refused, tmp_path):
    data = docker_save(LOWER, UPPER, LOWER, UPPER)
    (tmp_path / "a.tar").write_bytes(data)
    for archive in (tmp_path / "a.tar", Pipe(data)):
        assert files_of(repo, repo.import_(archive, image="app:1")) == MERGED
    refused(Pipe(data.replace(b"2" + bytes(511), b"X" + bytes(511))), vhs.SourceError, "has the digest")
    refused(Pipe(data.replace(b"amd64", b"arm64")), vhs.SourceError, "has the digest")
    refused(Pipe(docker_save(LOWER, paths=["../layer.tar"])), vhs.SourceError, "leads outside")


def test_tars_that_only_resemble_images(repo, refused, tmp_path):
    extension = {"manifest.json": b'{"name": "an extension"}', "main.js": b"1"}
    assert files_of(repo, repo.import_(Pipe(tar_of_files(extension)))) == extension
    cache = {f"{'0' * 64}.json": b"{}", "other": b"1"}
    (tmp_path / "a.tgz").write_bytes(gzip.compress(tar_of_files(cache)))
    assert files_of(repo, repo.import_(tmp_path / "a.tgz")) == cache
    refused(Pipe(tar_of_files(cache)), vhs.SourceError, "--format tar")
    assert "index.json" in files_of(repo, repo.import_(Pipe(tar_of_files(image_of(LOWER))), format="tar"))


def test_limits_reach_into_layers(refused, packaged):
    files = image_of(tar_of(*(member(str(n), bytes(100_000)) for n in range(30))))
    refused(packaged(files), vhs.SourceError, "over 20 entries", max_entries=20)
    refused(packaged(files), vhs.SourceError, "unpacks to over", max_size="1M")
