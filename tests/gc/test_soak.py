import os

import pytest

from tests.gc.soak import soak

SECONDS = float(os.environ.get("VHS_SOAK_SECONDS", "8"))


@pytest.mark.timeout(SECONDS + 300)
def test_processes_save_fork_and_restore_beside_two_collectors(s3_url, tmp_path):
    figures = soak(s3_url, tmp_path, SECONDS)
    assert figures["saves"] >= 12 and figures["gcs"] >= 2
    assert figures["stored_over_live"] <= 1.1
