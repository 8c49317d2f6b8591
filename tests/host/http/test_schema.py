"""No request that schemathesis makes up gets a 500, or a reply outside the schema."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.mounts import in_own_namespace, need_mounts

THOROUGH = bool(os.environ.get("VHS_TEST_THOROUGH"))


@pytest.mark.timeout(3600 if THOROUGH else 300)
def test_schemathesis_finds_no_fault(tmp_path):
    need_mounts()
    program = 'exec unshare --net --pid --kill-child --mount-proc "$0" -B -m tests.host.http.schema_run "$@"'
    done = subprocess.run(
        [*in_own_namespace(program), sys.executable, tmp_path, "300" if THOROUGH else "12"],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])},
    )
    assert done.returncode == 0, done.stderr[-6000:]
    statuses = json.loads(done.stdout)
    print(statuses)
    # It got past the checks of fields, to the calls themselves.
    assert sum(name.endswith(" 200") for name in statuses) > 25
