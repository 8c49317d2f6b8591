"""Every fault, and every rival call, at every step of a mount's commands. By default it samples them."""

import pytest

from tests.faults.hooks import THOROUGH, assert_passed
from tests.faults.mount_scenes import PLAIN_SCENES
from tests.support.mounts import Mounts, need_mounts

pytestmark = pytest.mark.timeout(3600 if THOROUGH else 300)


def scenes(*commands):
    return [name for name in PLAIN_SCENES if name.partition("-")[0] in commands]


SWEEPS = {
    "file-fails-once": (31, PLAIN_SCENES),
    "files-keep-failing": (59, PLAIN_SCENES),
    "kill": (13, PLAIN_SCENES),
    "service-killed": (47, scenes("Save", "Unmount", "UnmountUnsaved", "Discard")),
    "no-blocks": (3, PLAIN_SCENES),
    "no-inodes": (3, PLAIN_SCENES),
    "beside-save": (11, scenes("Save", "Unmount", "Recover")),
    "beside-unmount": (17, scenes("Save", "Mount", "Recover")),
    "beside-mount": (17, scenes("Mount", "Unmount", "Recover")),
    "beside-write": (7, [name for name in scenes("Save", "Unmount") if "ReadOnly" not in name]),
}


@pytest.mark.parametrize("kind", SWEEPS)
def test_no_write_is_lost_and_nothing_is_left_behind(run_sweep, tmp_path, kind):
    need_mounts()
    with Mounts(None, tmp_path):
        assert_passed(run_sweep(kind, *SWEEPS[kind], program="mount_sweeps"))
