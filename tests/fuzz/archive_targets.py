"""Tars, container images and bundles. Whatever an import accepts must then be readable."""

import bz2
import gzip
import io
import json
import lzma
import struct
import tarfile

import zstandard
from xxhash import xxh3_64_intdigest

from tests.fuzz.bench import body_of, join, split
from tests.support.archives import (
    OciLayout,
    config_of,
    digest,
    folder,
    hard_link,
    member,
    symlink,
    tar_of,
    tar_of_files,
)
from vhs.errors import VhsError
from vhs.format import bundles, wire

_ZEROS = b"\0" * 64
_RUN = b"\xfe\xfd"  # Stands for those, so that mutations are not spent on padding.


def _short(tar):
    return tar.replace(_ZEROS, _RUN)


def _tar(data):
    """Put a right checksum in every block that says it is a header."""
    tar = bytearray(data.replace(_RUN, _ZEROS))
    for at in range(0, len(tar) - 511, 512):
        if tar[at + 257 : at + 262] == b"ustar":
            tar[at + 148 : at + 156] = b" " * 8
            tar[at + 148 : at + 155] = b"%06o\0" % sum(tar[at : at + 512])
    return bytes(tar)


def _import(bench, archive, as_file, **options):
    bench.reset()
    source = io.BytesIO(archive)
    if as_file:
        (source := bench.folder / "archive").write_bytes(archive)
    saved = bench.repo.import_(source, max_size="16M", **options)
    try:
        bench.repo.restore(saved, bench.folder / "nowhere", dry_run=True)
        bench.repo.verify(saved, read_data=True)
    except VhsError as error:
        raise AssertionError("it was imported, but cannot be read") from error


def _gnu_sparse():
    block = bytearray(member("old", b"x" * 512, kind=tarfile.GNUTYPE_SPARSE)[0].tobuf(tarfile.GNU_FORMAT))
    block[386:410] = b"%011o\0%011o\0" % (4096, 512)
    block[483:495] = b"%011o\0" % 8192
    return bytes(block) + b"x" * 512 + bytes(1024)


def tar(bench):
    records = {
        "SCHILY.xattr.user.a": "b",
        "LIBARCHIVE.xattr.user.c": "ZA",
        "SCHILY.acl.access": "user::rw-,user:7:r--,group::r--,mask::r--,other::---",
        "mtime": "-1.5",
        "uid": "3000000",
    }
    sparse = {"GNU.sparse.size": "9000", "GNU.sparse.numblocks": "1", "GNU.sparse.map": "4096,2"}
    seeds = (
        bench.exported("work", format="tar"),
        tar_of(member("f", b"data", pax_headers=records)),
        tar_of(member("s", b"ab", pax_headers=sparse)),
        tar_of(folder("d"), symlink("l", "d"), member("d/f", b"1"), hard_link("h", "d/f")),
        tar_of(symlink("n" * 120, "t" * 120), member("c", kind=tarfile.CHRTYPE), format=tarfile.GNU_FORMAT),
        tarfile.TarInfo.create_pax_global_header({"gid": "5"}) + tar_of(member("g")),
        _gnu_sparse(),
        tar_of(member("old/", size=1024), member("old/f", b"1"), member("full/", b"listing")),
        tar_of(member("._f", b"\0\5\26\7"), member("f", pax_headers={"SCHILY.fflags": "uchg"})),
    )
    return [_short(seed) for seed in seeds], lambda data: _import(bench, _tar(data), len(data) % 2)


def compressed_tar(bench):
    plain = tar_of(member("f", b"data"))
    compressors = gzip.compress, bz2.compress, lzma.compress, zstandard.compress
    seeds = [compress(plain) for compress in compressors]
    return [
        *seeds,
        *(compress(plain[:99]) + compress(plain[99:]) for compress in compressors),
    ], lambda data: _import(bench, data, len(data) % 2)


def image_layers(bench):
    def run(data):
        layout = OciLayout()
        layout.tag("only", layout.image(*map(_tar, split(data)), compress=bytes))
        _import(bench, tar_of_files(layout.files()), len(data) % 2, format="image")

    lower = tar_of(member("d/f", b"1"), member("e/g", b"2"), symlink("l", "/d"), hard_link("h", "d/f"))
    upper = tar_of(member("l/new"), member("d/.wh..wh..opq"), member(".wh.e"), hard_link("i", "h"))
    through = tar_of(symlink("o", "no/../l"), member("o/.wh.f"), hard_link("o/j", "h"), member("o/a/b"))
    return [join(_short(lower), _short(layer)) for layer in (upper, through)], run


def image_documents(bench):
    """Each document names those before it by their numbers, which become their digests and sizes."""
    layer = tar_of(member("f", b"1"))

    def run(data):
        blobs = [layer]
        for document in split(data, 5):
            for number, blob in enumerate(blobs):
                fields = f'"digest": "{digest(blob)}", "size": {len(blob)}'
                document = document.replace(b'"@": %d' % number, fields.encode())
                document = document.replace(b"@%d" % number, f"blobs/sha256/{digest(blob)[7:]}".encode())
            blobs.append(document)
        files = {f"blobs/sha256/{digest(blob)[7:]}": blob for blob in blobs[:4]}
        files |= {"oci-layout": b"{}", "index.json": blobs[4]} if blobs[4] else {"manifest.json": blobs[5]}
        platform = "x86_64" if len(data) % 3 else None
        _import(bench, tar_of_files(files), len(data) % 2, format="image", platform=platform)

    def of(kind, number, **fields):
        return {"mediaType": f"application/vnd.oci.image.{kind}", "@": number, **fields}

    config = json.loads(config_of([layer]))
    manifest = {"schemaVersion": 2, "config": of("config.v1+json", 1), "layers": [of("layer.v1.tar", 0)]}
    nested = {"manifests": [of("manifest.v1+json", 2, platform={"os": "linux", "architecture": "amd64"})]}
    nested["manifests"].append({"digest": digest(b""), "platform": {"os": "linux", "architecture": "arm"}})
    index = {"manifests": [of("index.v1+json", 3, annotations={"org.opencontainers.image.ref.name": "a"})]}
    docker = [{"Config": "@1", "RepoTags": ["a:b"], "Layers": ["@0"]}]
    seeds = [config, manifest, nested, index, None], [config, None, None, None, docker]
    return [join(*(json.dumps(part).encode() if part else b"" for part in seed)) for seed in seeds], run


def bundle(bench):
    """The index's first fields, then keys and objects. An object that starts with a magic is a body."""

    def run(data):
        head, *rest = split(data)
        objects = [
            (key, wire.wrap(item[:4], item[4:]) if item.startswith(b"VHS") and b"packs" not in key else item)
            for key, item in zip(rest[::2], rest[1::2], strict=False)
        ]
        rows = (
            wire.string(key) + wire.number(len(item)) + struct.pack("<Q", xxh3_64_intdigest(item))
            for key, item in objects
        )
        index = wire.wrap(b"VHSX", head + wire.sequence(rows))
        whole = b"".join((bundles.HEADER, *(item for _, item in objects), index))
        _import(bench, whole + struct.pack("<I", len(index)), len(data) % 2)

    def input_of(whole):
        start = len(whole) - 4 - int.from_bytes(whole[-4:], "little")
        index = bundles.BundleIndex.decode(whole[start:-4], start, "it")
        parts = [body_of(index.replace(objects={}).encode()[:-4])[:-1]]
        for key, (offset, size, _) in index.objects.items():
            item = whole[offset : offset + size]
            parts += key.encode(), item if key.startswith("packs") else item[:4] + body_of(item)
        return join(*parts)

    (bench.source / "new").write_text("new")
    child = bench.repo.pack(bench.source, parent="work", level=0)
    return [input_of(bench.exported(child, format="vhs", base=base)) for base in (None, "work")], run


TARGETS = [tar, compressed_tar, image_layers, image_documents, bundle]
