"""The files, names and snapshots that the examples take for granted, all inside one folder.

Each is made only if the example mentions it and does not make it itself.
"""

import re
import subprocess
from pathlib import Path

from tests.support.archives import OciLayout, tar_of_files, write_sparse
from tests.support.file_systems import mounted
from tests.support.needs import need_program
from tests.support.trees import noise, write_tree

_MEMORY = 1 << 16
_SHORT_ID = r"\b(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{6}\b"


class Scene:
    """`repo` is the default repository, and the current directory is the home too."""

    def __init__(self, repo, code, cleanup):
        self.repo, self._code, self._cleanup = repo, code, cleanup
        self._saves = 0
        self.top = Path.cwd()
        for folder in ("srv/copy", "mnt/root", "run/box", "etc/vhs", "var/lib"):
            Path(folder).mkdir(parents=True)
        self._write_trees()
        self._save_names()
        self._write_machine()
        self._write_archives()

    def localised(self, s3_url):
        """The example, with paths, buckets and IDs that are the scene's."""
        ids = dict.fromkeys(re.findall(_SHORT_ID, self._code))
        for short in ids:
            name = re.search(rf"name set (\S+) .*--if-current {short}", self._code)
            ids[short] = self._save(name[1] if name else None, {".env": "secret"}).id
        code = re.sub(_SHORT_ID, lambda found: ids[found[0]], self._code)
        code = re.sub(r"(?<![\w./~])/(?=(srv|mnt|run|etc|var|tmp|home|opt|data)/)", f"{self.top}/", code)
        if "--repo s3://bucket/sandboxes" in code:
            self.repo.copy("base", *ids.values(), to=f"{s3_url}/sandboxes")
        return re.sub(r"s3://[\w-]+", str(s3_url), code)

    def _lacks(self, word, maker):
        return word in self._code and not re.search(rf"\b(?:{maker})\b.*{word}", self._code)

    def _save(self, name, files=(), **options):
        """Each has a folder of its own, and so no parent but the one that it is given."""
        self._saves += 1
        top = write_tree(Path(f"saved/{self._saves}"), {"src/app.py": str(self._saves), **dict(files)})
        return self.repo.pack(top, name=name, **options)

    def _write_trees(self):
        for folder in ("project", "template", "srv/agent-1", "run/box/upper"):
            if self._lacks(folder, "restore|mount|mkdir|Path") or f"pack ~/{folder}" in self._code:
                write_tree(folder, {"logs/test.txt": "3 passed", ".env": "secret"})
        if "public-bases" in self._code:
            self.repo.copy(self._save(None), to="srv/public-bases")

    def _save_names(self):
        self.base = self._save("base")
        for name in ("debian", "agent-1", "drive-1", "attempt-1", "attempt-2", "attempt-7"):
            if self._lacks(name, "fork"):
                self._save(name, {"src/new.py": ""})
        if "vhs tree" in self._code:
            forgotten = self._save("left", parent="base")
            self._save("right", parent="base")
            self._save("left", tags={"turn": "2"})
            self.repo.forget(forgotten)

    def _write_machine(self):
        if "vm-1" not in self._code:
            return
        memory = noise(_MEMORY)
        write_tree(".", {"mem.bin": memory, "mem.full": memory, "vm.state": "paused", "rootfs.ext4": "disk"})
        write_sparse("mem.diff", _MEMORY, [(4096, 4096)])
        if "--freeze" in self._code:
            need_program("mkfs.ext4")
            subprocess.run(["mkfs.ext4", "-q", "rootfs.ext4", "8M"], check=True, capture_output=True)
        if "/mnt/rootfs" in self._code:
            self._cleanup.enter_context(mounted(self.top / "mnt/rootfs", "-o", "loop", "rootfs.ext4"))
        if "vm-1/rootfs.ext4" in self._code:
            self.repo.pack("rootfs.ext4", name="vm-1")
        else:
            self.repo.pack(parts={"disk": "rootfs.ext4", "memory": "mem.full"}, name="vm-1")

    def _write_archives(self):
        if "tar -x" in self._code:
            need_program("tar", "zstd")
        for file, name in (
            ("rootfs.tar.zst", "base"),
            ("agent-1.tar.zst", "agent-1"),
            ("agent-1.vhs", "agent-1"),
        ):
            if self._lacks(file, "export"):
                self.repo.export(name, file)
        if "oci-layout" in self._code:
            layout = OciLayout()
            image = layout.image(tar_of_files({"python": b"3.12"}), architecture="arm64")
            write_tree("oci-layout", layout.tag("3.12", image).files())
