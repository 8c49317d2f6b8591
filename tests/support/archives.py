"""Making archives and images without vhs's help, and comparing what an import made of them."""

import gzip
import hashlib
import io
import json
import os
import stat
import subprocess
import tarfile

from tests.support.trees import noise, write_tree

FAITHFUL = ["--acls", "--xattrs", "--xattrs-include=*", "--numeric-owner"]
MIB = 1 << 20


def run(*words, **settings):
    """Run a program that must succeed without a complaint."""
    done = subprocess.run([os.fspath(word) for word in words], capture_output=True, **settings)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout


def untar(archive, target):
    target.mkdir()
    run("tar", "-xpf", archive, "-C", target, "--warning=no-timestamp", *FAITHFUL)
    return target


def member(name, data=b"", kind=tarfile.REGTYPE, **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size, info.mode = kind, len(data), 0o755 if kind == tarfile.DIRTYPE else 0o644
    for field, value in fields.items():
        setattr(info, field, value)
    return info, data


def folder(name, **fields):
    return member(name, kind=tarfile.DIRTYPE, **fields)


def symlink(name, target):
    return member(name, kind=tarfile.SYMTYPE, linkname=target)


def hard_link(name, target):
    return member(name, kind=tarfile.LNKTYPE, linkname=target)


def tar_of(*members, end=True, format=tarfile.PAX_FORMAT):
    blocks = [info.tobuf(format) + data + bytes(-len(data) % 512) for info, data in members]
    return b"".join(blocks) + bytes(1024 * end)


def tar_of_files(files):
    return tar_of(*(member(name, data) for name, data in files.items()))


class Pipe(io.RawIOBase):
    """Cannot seek, and gives its bytes in uneven parts."""

    def __init__(self, data):
        self._data = io.BytesIO(data)

    def readable(self):
        return True

    def readinto(self, buffer):
        return self._data.readinto(memoryview(buffer)[:70_001])


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def config_of(layers, architecture="amd64"):
    rootfs = {"type": "layers", "diff_ids": [digest(layer) for layer in layers]}
    return json.dumps({"os": "linux", "architecture": architecture, "rootfs": rootfs}).encode()


class OciLayout:
    def __init__(self):
        self.blobs = {}
        self.manifests = []

    def blob(self, data, kind):
        self.blobs[f"blobs/{digest(data).replace(':', '/')}"] = data
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest(data), "size": len(data)}

    def image(self, *layers, architecture="amd64", compress=gzip.compress, config=None):
        manifest = {
            "schemaVersion": 2,
            "config": self.blob(config or config_of(layers, architecture), "config.v1+json"),
            "layers": [self.blob(compress(layer), "layer.v1.tar+gzip") for layer in layers],
        }
        return self.blob(json.dumps(manifest).encode(), "manifest.v1+json")

    def index(self, *manifests):
        return self.blob(json.dumps({"schemaVersion": 2, "manifests": manifests}).encode(), "index.v1+json")

    def tag(self, name, descriptor):
        self.manifests.append({**descriptor, "annotations": {"org.opencontainers.image.ref.name": name}})
        return self

    def files(self):
        index = json.dumps({"schemaVersion": 2, "manifests": self.manifests}).encode()
        return {**self.blobs, "index.json": index, "oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}


def image_of(*layers):
    layout = OciLayout()
    return layout.tag("only", layout.image(*layers)).files()


def files_of(repo, ref):
    """Each path with its bytes, its target, or None for anything else."""
    return {
        entry.path: repo.cat(ref, entry.path) if entry.type == "file" else entry.target
        for entry in repo.ls(ref, recursive=True)
    }


def write_sparse(path, size, regions):
    with open(path, "wb") as file:
        file.truncate(size)
        for offset, length in regions:
            file.seek(offset)
            file.write(noise(length, offset))


def awkward_tree(top):
    """All that a pax archive can carry. Needs root and setfacl."""
    write_tree(top, {"empty": b"", "a/large": noise(5 * MIB + 17), "a/b/one": "1", "a-b": "2", "z": "3"})
    write_tree(top, {"/".join(["long" * 20] * 5): "deep", "n" * 255: "name", "new\nline": "4"})
    write_tree(
        top, {os.fsdecode(b"latin\xe9" + b"x" * 120): "5", "zeros": bytes(300_000), "old": "", "late": ""}
    )
    write_sparse(top / "sparse", 40 * MIB + 5, [(n * MIB + 4096 * n, 5000) for n in range(1, 30)])
    write_sparse(top / ("hole" * 30), 3 * MIB, [])
    os.mkdir(top / "a/nothing")
    os.symlink("/absolute/" + "t" * 200, top / "a/link")
    os.mkfifo(top / "fifo")
    os.mknod(top / "null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
    os.mknod(top / "a/disk", stat.S_IFBLK | 0o600, os.makedev(259, 70_000))
    for old, new in (
        ("z", "a/b/z"),
        ("z", "a/z"),
        ("sparse", "a/sparse"),
        ("a/link", "link"),
    ):
        os.link(top / old, top / new, follow_symlinks=False)
    os.chown(top / "a-b", 3_000_000, 4_000_000)
    os.chmod(top / "a-b", 0o6755)
    os.setxattr(top / "a-b", "security.capability", bytes.fromhex("0100000200200000" + "00" * 12))
    for name, value in (("user.binary", b"\0\n=\xff"), ("user.empty", b""), ("user.a=b%3D", b"odd")):
        os.setxattr(top / "z", name, value)
    os.setxattr(top, "user.top", b"1")
    run("setfacl", "-m", "u:1234:rw,g:0:r,m::r", top / "a/b/one")
    run("setfacl", "-d", "-m", "u:4321:rwx", top / "a")
    os.utime(top / "old", ns=(0, -1_500_000_000))
    os.utime(top / "late", ns=(0, 10_000_000_000_000_000_001))
    os.chmod(top / "a/b", 0o555)
    return top
