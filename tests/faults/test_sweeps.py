"""Every fault at every step. By default each sweep samples the steps; VHS_TEST_THOROUGH=1 takes them all."""

import pytest

from tests.faults.hooks import THOROUGH, assert_passed
from tests.faults.meddling import MEDDLERS
from tests.faults.scenes import SCENES
from tests.support.needs import need_program

pytestmark = pytest.mark.timeout(3600 if THOROUGH else 300)

STRIDES = {
    "file-fails-once": 29,
    "files-keep-failing": 43,
    "store-fails-once": 5,
    "store-keeps-failing": 7,
    "kill": 13,
    "ctrl-c": 37,
    "power-loss": 3,
}


@pytest.mark.parametrize("kind", STRIDES)
def test_nothing_is_lost_and_nothing_needs_repair(run_sweep, kind):
    need_program("docker-registry")
    assert_passed(run_sweep(kind, STRIDES[kind], SCENES))


def test_no_failing_stat_makes_a_save_pass_over_an_ignore_file(run_sweep):
    assert_passed(run_sweep("statx-fails", 1, ["Pack"]))


def test_a_restore_syncs_after_its_last_change(run_sweep):
    assert_passed(run_sweep("synced-last", 1, ["Restore", "FirstRestore"]))


@pytest.mark.parametrize("meddler", MEDDLERS)
def test_another_process_cannot_lead_vhs_outside(run_sweep, meddler):
    saves = [] if meddler == "hard-links" else ["Pack"]  # What is linked into a source is inside it.
    assert_passed(run_sweep(meddler, 17, [*saves, "Restore", "FirstRestore"]))


@pytest.mark.parametrize("kind", ["files-not-synced", "folders-not-synced"])
def test_the_power_loss_sweep_notices_a_missing_fsync(run_sweep, kind):
    outcome = run_sweep(kind, 3, ["Pack"])
    assert outcome.returncode == 1 and "in check_whole" in outcome.stderr, outcome.stderr
