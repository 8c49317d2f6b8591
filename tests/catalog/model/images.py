"""A stand-in for the client of a registry, so that a pull takes the same steps in every run."""

import io
import json
import tarfile

from vhs.archive.oci.documents import MANIFEST, digest_of


class OneImage:
    """Has an image of one layer, with these files."""

    address = "docker://model.invalid/image"

    def __init__(self, reference, files):
        self.reference, self._blobs = reference, {}
        with tarfile.open(fileobj=(layer := io.BytesIO()), mode="w") as tar:
            for name, content in files.items():
                (member := tarfile.TarInfo(name)).size = len(content)
                tar.addfile(member, io.BytesIO(content))
        layers = [self._add("layer.v1.tar", layer.getvalue())]
        config = json.dumps({"rootfs": {"type": "layers", "diff_ids": [layers[0]["digest"]]}}).encode()
        self._manifest = {
            "mediaType": MANIFEST,
            "config": self._add("config.v1+json", config),
            "layers": layers,
        }

    def _add(self, kind, blob):
        self._blobs[digest := digest_of(blob)] = blob
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest, "size": len(blob)}

    def manifest(self, version):
        return json.dumps(self._manifest).encode(), None

    def blob(self, digest, size):
        yield self._blobs[digest]
