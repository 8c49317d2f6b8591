"""Running the command line as a user does."""

import json
import os
import subprocess
import sys


class CommandLine:
    def __init__(self, repo):
        self.repo = repo

    def start(self, *words, env=None, **settings):
        return subprocess.Popen(
            [sys.executable, "-m", "vhs", *map(os.fspath, words)],
            env={**os.environ, "VHS_REPO": str(self.repo), **(env or {})},
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **settings},
        )

    def __call__(self, *words, status=0, **settings):
        """Run to the end, and check the exit status and that no traceback was shown."""
        with self.start(*words, **settings) as process:
            stdout, stderr = process.communicate()
        assert "Traceback" not in os.fsdecode(stderr), stderr
        assert process.returncode == status, stderr
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def json(self, *words, **settings):
        return json.loads(self(*words, "--json", **settings).stdout)
