"""The `manifest.json` of `docker save`, with a path left out."""

import json
import tarfile

import pytest

import vhs
from tests.support.trees import write_tree


@pytest.mark.parametrize("listed", [{"Layers": []}, {"Config": "config.json", "Layers": [""]}])
def test_an_image_without_the_path_of_a_blob_is_refused(repo, source, listed):
    write_tree(source, {"manifest.json": json.dumps([listed]), "config.json": "{}"})
    with tarfile.open(archive := source.with_suffix(".tar"), "w") as tar:
        for file in source.iterdir():
            tar.add(file, file.name)
    with pytest.raises(vhs.SourceError, match="no path for its config or for a layer"):
        repo.import_(archive, format="image")
    assert not list(repo.list())
