"""A real registry behind a front, and images to put in it."""

import json
import shutil
from types import SimpleNamespace

import pytest

from testbed.registry import Front, serving, start_registry
from tests.support.archives import OciLayout, config_of, folder, member, run, symlink, tar_of
from tests.support.needs import need_program
from tests.support.trees import write_tree
from vhs.archive.oci.platforms import host_platform
from vhs.archive.registry import client, transport

ARCHITECTURE = host_platform().split("/")[1]


def push(layout, address):
    """Push a layout's image `only` with skopeo, for all its platforms."""
    need_program("skopeo")
    options = ["--insecure-policy", "copy", "--quiet", "--all", "--dest-tls-verify=false"]
    run("skopeo", *options, f"oci:{layout}:only", address)
    return address


def config_with(layers, runs, **more):
    return json.dumps(json.loads(config_of(layers, ARCHITECTURE)) | {"config": runs} | more).encode()


def layout_of(top, *layers, runs=None, **more):
    layout = OciLayout()
    image = layout.image(*layers, architecture=ARCHITECTURE, config=config_with(layers, runs, **more))
    return write_tree(top, layout.tag("only", image).files())


def busybox_layer():
    need_program("busybox")
    with open(shutil.which("busybox"), "rb") as program:
        files = member("bin/busybox", program.read(), mode=0o755), symlink("bin/sh", "busybox")
    return tar_of(*map(folder, (".", "bin", "dev", "proc", "sys")), *files)


@pytest.fixture
def registry(tmp_path_factory, monkeypatch):
    """Has `host`, which is that of its `front`, and the `direct` one."""
    need_program("docker-registry")
    monkeypatch.setattr(client, "FIRST_WAIT_SECONDS", 0.001)
    monkeypatch.setattr(transport, "STALL_SECONDS", 60)
    top = tmp_path_factory.mktemp("registry")
    with start_registry(top) as direct, serving(front := Front(direct)) as host:
        yield SimpleNamespace(host=host, direct=direct, front=front, folder=top)
