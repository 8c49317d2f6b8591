"""Every fault, and every rival call, at every step of a mount's commands. By default it samples them."""

import pytest

from tests.faults.hooks import THOROUGH, assert_passed
from tests.faults.mount_scenes import HOST_SCENES, MOUNT_SCENES, PLAIN_SCENES
from tests.support.mounts import Mounts, need_mounts
from tests.support.needs import need_program

pytestmark = pytest.mark.timeout(0 if THOROUGH else 300)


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


# The stride and the scenes of an ordinary run. A thorough one takes every scene that the fault can touch.
HOST_SWEEPS = {
    "file-fails-once": (
        97,
        [
            "Mount-Quota",
            "Start-Tree",
            "Mount-Sibling",
            "RecoverImages-Sibling",
            "Mount-Machine",
            "SaveGuest-Machine",
        ],
    ),
    "files-keep-failing": (97, ["Create-Drive", "Recover-ImageQuota"]),
    "kill": (
        29,
        [
            "Create-Drive",
            "Mount-Quota",
            "UnmountSaving-Drive",
            "RecoverLostLease-Drive",
            "Mount-Sibling",
            "Mount-View",
            "Mount-Machine",
            "SaveGuest-Machine",
        ],
    ),
    "store-fails-once": (4, ["Mount-Drive", "UnmountSaving-Drive"]),
    "store-keeps-failing": (7, ["Create-Drive", "SaveBeforeCrash-Drive"]),
    "service-killed": (199, ["UnmountSaving-Quota"]),
    "server-killed": (199, ["Mount-Drive", "Save-Image"]),
    "no-blocks": (41, ["Mount-Quota", "Recover-Quota", "Recover-Sibling", "Recover-View", "Recover-Machine"]),
    "no-inodes": (5, ["Start-Tree", "RecoverAfterShutdown-Tree"]),
}
_NEVER_ASK_THE_STORE = ("SaveStopped", "UnmountUnsaved", "UnmountInUse")


@pytest.mark.parametrize("kind", HOST_SWEEPS)
def test_drives_quotas_and_the_service_leave_nothing_for_good(run_sweep, tmp_path, kind):
    need_mounts()
    need_program("mkfs.ext4")
    stride, names = HOST_SWEEPS[kind]
    if THOROUGH:
        names = HOST_SCENES
        if kind.startswith(("store", "server")):  # Which the plain scenes have not had.
            names = [name for name in MOUNT_SCENES if not name.startswith(_NEVER_ASK_THE_STORE)]
    with Mounts(None, tmp_path):
        assert_passed(run_sweep(kind, stride, names, program="mount_sweeps"))
